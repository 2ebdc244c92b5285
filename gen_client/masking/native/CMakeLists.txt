maskwire_module(gen_client _kernels kernels.cpp tray.cpp)
