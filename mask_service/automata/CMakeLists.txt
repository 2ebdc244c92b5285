maskwire_module(mask_service _automata
  native/determinize.cpp native/expression.cpp native/lengths.cpp native/minimize.cpp native/module.cpp native/nfa.cpp
  native/operations.cpp native/rows.cpp native/words.cpp)
