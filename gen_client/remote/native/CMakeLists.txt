maskwire_module(gen_client/remote _remote bindings.cpp position.cpp session.cpp)
