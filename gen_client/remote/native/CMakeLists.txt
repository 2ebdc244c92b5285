maskwire_module(gen_client/remote _remote bindings.cpp cursor.cpp session.cpp)
