maskwire_module(gen_client/remote _remote bindings.cpp position.cpp session.cpp)
target_include_directories(_remote PRIVATE ${PROJECT_SOURCE_DIR})
