file(GLOB native_sources CONFIGURE_DEPENDS *.cpp)
add_library(maskwire_native STATIC ${native_sources})
