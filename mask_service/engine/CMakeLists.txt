file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER engine_sources EXCLUDE REGEX "bindings.cpp$")
add_library(maskwire_engine STATIC ${engine_sources})
target_link_libraries(maskwire_engine PUBLIC maskwire_native)

file(GLOB wire_sources CONFIGURE_DEPENDS ../wire/*.cpp)
maskwire_module(mask_service _engine bindings.cpp audit_bindings.cpp batch_bindings.cpp parser/bindings.cpp
                reading/bindings.cpp ${wire_sources})
find_package(Threads REQUIRED)
target_link_libraries(_engine PRIVATE maskwire_engine Threads::Threads)
