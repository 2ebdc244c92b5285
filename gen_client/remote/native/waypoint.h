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

// A sequence after some tokens. Each waypoint points to the one before, so forks share their past.
//
// Taking a token needs only the mask before it. The waypoint after it is "known" once its own mask is, from the
// graph or from the service. Every waypoint but the last of a sequence is known.
struct Waypoint {
  ~Waypoint();

  // Looks in the graph if need be.
  bool known();
  // Null where the graph does not tell.
  StatePtr recall_node() const;

  std::vector<uint32_t> last_tokens(size_t wanted) const;

  std::shared_ptr<const Origin> origin;
  std::shared_ptr<Waypoint> parent;
  uint32_t token = 0;  // The one that led here from `parent`.
  uint32_t count = 0;
  Progress progress;
  uint32_t next_checkpoint = 0;   // From this count on, the service is asked for a state that is no reference.
  bool shuns_references = false;  // The service has forgotten one that led here.
  StatePtr node;
  MaskPtr mask;  // Within the budget. Null until known; then `node` is set too.
};
using WaypointPtr = std::shared_ptr<Waypoint>;

// Null if the token is not allowed. The waypoint must be known.
WaypointPtr after(const WaypointPtr& waypoint, int64_t token);

}  // namespace maskwire::remote
