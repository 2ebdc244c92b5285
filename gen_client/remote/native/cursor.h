// A sequence's place in the graph of a guide's known states.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gen_client/remote/native/graph.h"
#include "native/progress.h"

namespace maskwire::remote {

// What a sequence starts from.
struct Origin {
  std::shared_ptr<Graph> graph;
  std::string prefix;
};

// A sequence after some tokens. Each cursor points to the one before, so forks share their past.
//
// Taking a token needs only the mask before it. The cursor after it is "known" once its own mask is, from the
// graph or from the service. Every cursor but the last of a sequence is known.
struct Cursor {
  ~Cursor();

  // Whether the mask is known. It looks in the graph if need be.
  bool known();
  // The state that the graph knows this cursor to be at, or null.
  StatePtr recall_node() const;

  std::vector<uint32_t> last_tokens(size_t wanted) const;

  std::shared_ptr<const Origin> origin;
  std::shared_ptr<Cursor> parent;
  uint32_t token = 0;  // The one that led here from `parent`.
  uint32_t count = 0;
  Progress progress;
  uint32_t next_checkpoint = 0;   // From this count on, the service is asked for a state that is no reference.
  bool shuns_references = false;  // The service has forgotten a reference on the way here.
  StatePtr node;
  MaskPtr mask;  // Under the budget. It is null until known, and then `node` is set too.
};
using CursorPtr = std::shared_ptr<Cursor>;

// Null if the token is not allowed. The cursor must be known.
CursorPtr after(const CursorPtr& cursor, int64_t token);

}  // namespace maskwire::remote
