#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gen_client/remote/native/graph.h"

namespace maskwire::remote {

// What a sequence starts from.
struct Origin {
  std::shared_ptr<Graph> graph;
  std::string prefix;
  std::optional<uint32_t> max_tokens;
};

// A sequence after some tokens. Each position points to the one before, so forks share their past.
//
// Taking a token needs only the mask before it. The position after it is "known" once its own mask is, from the
// graph or from the service. Every position but the last of a sequence is known.
struct Position {
  ~Position();

  // Looks in the graph if need be.
  bool known();
  // Null where the graph does not tell.
  NodePtr recall_node() const;
  std::optional<uint32_t> tokens_left() const;
  std::vector<uint32_t> last_tokens(size_t wanted) const;

  std::shared_ptr<const Origin> origin;
  std::shared_ptr<Position> parent;
  uint32_t token = 0;  // The one that led here from `parent`.
  uint32_t count = 0;
  bool finished = false;
  NodePtr node;
  MaskPtr mask;  // Within the budget. Null until known; then `node` is set too.
};
using PositionPtr = std::shared_ptr<Position>;

// Null if the token is not allowed. The position must be known.
PositionPtr after(const PositionPtr& position, int64_t token);

}  // namespace maskwire::remote
