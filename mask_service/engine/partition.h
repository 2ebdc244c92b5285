// Where each allowed token of a state leads, without reading most of them.
//
// In a JSON string, 127,000 tokens stay inside. The string's profile has them in groups that end alike, so one token of
// each group is read. Only the hundred or so that leave the string are read one by one.
#pragma once

#include "mask_service/engine/states.h"

namespace maskwire {

// Tokens that differ only in the text that they leave to be remembered may be given the same state. EOS is in none.
struct Partition {
  struct Entry {
    u32 token;
    u32 next;
  };
  std::vector<Entry> listed;
  // Holds the tokens that are not listed, if there are any. A group leads to kNone if it has none of those.
  std::shared_ptr<const Profile> profile;
  std::vector<u32> next_by_group;
};

class Partitioner {
 public:
  Partitioner(States& states, u32 state);

  // The leaves that many tokens end in.
  std::span<const MaskLayout::Part> wide_parts() const { return wide_parts_; }
  // The tokens in `apart` are read one by one, and never as part of a group. With `lists_all` the result lists every
  // token and has no profile, which takes a millisecond in free text.
  Partition partition(std::vector<u32> apart, bool lists_all);

 private:
  void find_wide_parts(bool is_exhaustive);
  bool is_tangled() const;
  bool has_one_profile() const;
  void read(u32 token);
  void by_bytes();
  void by_groups(const MaskLayout::Part& part, std::span<const u32> apart);
  void by_classes(std::span<const u32> apart);
  std::shared_ptr<const Profile> profile_of(const MaskLayout::Part& part) const;

  States& states_;
  const u32 state_;
  const Vocabulary& vocabulary_;
  const Frontier& root_;
  Mask& allowed_;
  bool goes_by_bytes_;
  MaskLayout layout_;
  std::vector<MaskLayout::Part> wide_parts_;
  Partition result_;
};

}  // namespace maskwire
