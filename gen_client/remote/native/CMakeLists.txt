maskwire_module(gen_client/remote _remote bindings.cpp waypoint.cpp session.cpp)
