file(GLOB automata_sources CONFIGURE_DEPENDS native/*.cpp)
maskwire_module(mask_service _automata ${automata_sources})
target_link_libraries(_automata PRIVATE maskwire_native)
