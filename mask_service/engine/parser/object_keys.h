// Which keys an object may take next, and whether it may close. A *member* is a key that the schema names.
//
// Take the keys a, b and c in any order, where c is required, a needs b, and at most two may come. An automaton would
// need a state for each subset. Here the keys so far are a set, and a key is allowed if some set of later keys then
// meets every condition. So "a" is refused even as the first key: it would take both b and c after it.
#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "mask_service/engine/lexemes/words.h"
#include "native/bytes.h"

namespace maskwire {

// The keys so far. It holds only what can still matter, so that equal futures are equal states.
struct KeyProgress {
  u32 cursor = 0;         // Ordered members before this one are past.
  u32 marks = 0;          // A bit for each mark that the keys so far have earned. See ObjectKeys::Other.
  u32 count = 0;          // The number of keys, clamped as in Window::clamp.
  u32 unnamed = 0;        // Keys that are not members, while `count` is below its minimum.
  std::vector<u32> seen;  // A bit for each member that has come, if it is unordered or in the formula.
};

struct KeyChoices {
  bool can_close = false;
  std::vector<u32> members;
  std::vector<u32> others;

  bool any() const { return can_close || !members.empty() || !others.empty(); }
};

struct ObjectKeys {
  static constexpr u32 kMaxMarks = 8;

  // A value class is not a key, but a kind of value of another member, which the formula may test as it does a key. The
  // formula lets just one class of a member be present, and only with the member.
  enum class Role : u8 { kOptional, kRequired, kInFormula, kValueClass };
  struct Member {
    Role role;
    bool usable = false;
    u32 first_class = 0;
    u32 class_count = 0;
  };
  // A class of unnamed keys with one kind of value. A mark is a condition that at least one key must meet before the
  // object may close, and `marks` has a bit for each that these keys meet.
  struct Other {
    u32 marks;
    bool usable = false;
  };
  // A decision diagram over the members' presence. 0 is false, 1 is true, and branch i is numbered i + 2.
  struct Branch {
    u32 member;
    u32 absent;
    u32 present;
  };

  Window count;
  u32 ordered = 0;  // This many members come first, in their order. The rest, and unnamed keys, follow in any.
  u32 gated = 0;    // While a required member among this many first ones is missing, no later key may come.
  u32 all_marks = 0;
  std::vector<Member> members;
  std::vector<Other> others;
  std::vector<Branch> formula;  // The last is its root. With a minimum count, every path tests each of its members.
  u32 unnamed_supply = 0;       // Distinct unnamed keys that exist, capped.

  Words spellings;  // The members' keys as written, without the opening quote but with the closing one.
  std::vector<u32> member_of_spelling;
  Words names;  // The members' names without escapes, which unnamed keys must avoid.
  std::list<std::string> name_storage;

  explicit ObjectKeys(Reader& reader);

  KeyProgress start() const;
  void add_member(KeyProgress& progress, u32 member) const;
  void add_other(KeyProgress& progress, u32 other) const;
  bool is_missing(const KeyProgress& progress, u32 member) const {
    return members[member].role == Role::kRequired && member >= progress.cursor && !has_seen(progress, member);
  }

  bool is_open(const KeyProgress& progress, u32 member) const {
    return members[member].usable && member >= progress.cursor && !has_seen(progress, member);
  }

  // `others` lists those that fit the conditions, whether or not a fresh key of theirs is left.
  void choose(const KeyProgress& progress, KeyChoices& choices) const;

  // The least total cost of later members that makes the formula true, or kUnbounded.
  u32 formula_cost(const KeyProgress& progress, std::span<const u32> member_costs) const;

  size_t bytes() const;

 private:
  bool has_seen(const KeyProgress& progress, u32 member) const {
    return !progress.seen.empty() && has_bit(progress.seen.data(), member);
  }

  // Folds the diagram from its leaves. `open(absent, present, member)` joins the two ways on from an undecided member.
  template <class T, class Open>
  T fold(const KeyProgress& progress, T if_false, T if_true, Open open) const;
  u64 formula_counts(const KeyProgress& progress) const;
  bool fits(u64 key_count, u64 spare, u64 formula_counts) const;
};

}  // namespace maskwire
