// Tells when an item of a JSON array equals an earlier one, whatever its spacing, its escapes and its order of keys.
//
// After `[{"a": 1, "b": "x"}, {"b": "\u0078", "a": 1.0}` both objects have one hash, so the scan says that the item
// repeats, and an array that compares its items goes no further. Equal values always have equal hashes, so a collision
// could only forbid an item.
//
// An atom is a key, a string, a number or a constant. An item with an atom that the array has not had yet, or with
// deeper nesting or a longer array than any before it, cannot repeat, and is called safe. Most items are safe after a
// few bytes, and from then on cost the masks almost nothing.
#pragma once

#include "mask_service/engine/characters/decoder.h"
#include "mask_service/engine/lexemes/value_sets.h"
#include "native/bytes.h"
#include "native/flat_map.h"

namespace maskwire {

// What has been read since the first item of the outermost array that compares its items.
enum class ScanId : u32 { kOutside, kStart };

class ItemScanner {
 public:
  ItemScanner();

  // Accepts any bytes, though the answers below mean something only for JSON.
  ScanId step(ScanId id, u8 byte);

  // Whether an item would repeat one of its own array, if it ended here.
  bool repeats(ScanId id) { return id != ScanId::kOutside && settled(at(id)).repeats; }
  // Whether no open item can repeat, however it goes on. That lasts until the next comma between items.
  bool is_safe(ScanId id) const { return id == ScanId::kOutside || at(id).is_safe; }
  // The same, if the current number or constant ended here.
  bool would_be_safe(ScanId id) { return is_safe(id) || settled(at(id)).is_safe; }
  // Whether the byte makes the current string differ from every atom so far.
  bool turns_safe(ScanId id, u8 byte) const;
  bool is_in_object(ScanId id) const { return id != ScanId::kOutside && innermost(at(id)).is_object; }
  bool is_in_string(ScanId id) const { return id != ScanId::kOutside && at(id).mode == kString; }
  // Whether the scan is inside an item that is itself an array or an object.
  bool is_in_container_item(ScanId id) const { return id != ScanId::kOutside && at(id).level != kNone; }
  // Whether both scans are inside a number, and it would have the same value if it ended there.
  bool is_same_number(ScanId first, ScanId second) const;

  // The scan without its memory of the outermost array's earlier items.
  ScanId within_item(ScanId id);
  SetId earlier_items(ScanId id) const { return level(at(id).outermost).items; }
  // Whether `later` was made by adding items to `earlier`, as far as this scanner has seen.
  bool has_grown_from(SetId later, SetId earlier);
  // Replaces a new string of at least `length` bytes with a short one that no JSON text spells.
  ScanId without_long_string(ScanId id, u32 length);

  void write(ScanId id, std::string& out) const;
  ScanId read(Reader& reader);
  // About how many bytes `write` takes.
  size_t written_bytes(ScanId id) const;

  size_t bytes() const {
    return sets_.bytes() + scans_.bytes() + levels_.bytes() + links_.bytes() + grown_from_.bytes() + bytes_of(lineage_);
  }

 private:
  using Hash = std::array<u32, 2>;
  enum Mode : u8 { kBetween, kString, kBare };

  // An open array or object.
  struct Level {
    u32 outer = kNone;  // kNone for an item of the outermost array.
    u32 depth = 0;
    u32 is_object = false;
    u32 has_repeats = false;  // An inner array that has gone on after a repeat, so its items need not be unique.
    u32 count = 0;            // The number of an inner array's items.
    Hash content{};           // An object's is a sum, so that order does not count.
    Hash pending{};  // An object's key until its value ends, or an array's item until the comma after it. Else zero.
    SetId items = SetId::kEmpty;
  };
  // The last byte of a decoded atom. Link 0 is the empty text.
  struct Link {
    u32 previous = 0;
    u32 byte = 0;
    u32 length = 0;
  };
  struct Scan {
    u32 outermost = 0;  // The level of the outermost array.
    u32 level = kNone;  // The innermost level inside its current item, if any.
    u32 deepest = 0;    // The greatest depth that any level has had.
    u32 longest = 0;    // The most items that any inner array has had.
    SetId atoms = SetId::kEmpty;
    u32 text = 0;
    SetRange along;  // The atoms that start with the current string.
    Decoder decoder;
    Mode mode = kBetween;
    u8 is_safe = true;
    u16 repeats = false;
  };

  Scan at(ScanId id) const { return scans_.value<Scan>(u32(id) - 1); }
  ScanId intern(const Scan& scan) { return ScanId(scans_.intern_value(scan) + 1); }
  Level level(u32 id) const { return levels_.value<Level>(id); }
  Level innermost(const Scan& scan) const { return level(scan.level == kNone ? scan.outermost : scan.level); }
  void set_innermost(Scan& scan, const Level& open) {
    (scan.level == kNone ? scan.outermost : scan.level) = levels_.intern_value(open);
  }
  Link link(u32 id) const { return links_.value<Link>(id); }
  std::string spell(u32 text) const;

  void step_in_string(Scan& scan, u8 byte);
  void append(Scan& scan, u8 byte);
  Scan settled(Scan scan);
  void end_atom(Scan& scan, const std::string& atom);
  void end_value(Scan& scan, Hash value);
  void next_item(Scan& scan, bool after_repeat);

  ValueSets sets_;
  Interner<u32> scans_;
  Interner<u32> levels_;
  Interner<u32> links_;
  FlatMap grown_from_;          // For a set of items, the set before its last item was added.
  std::vector<SetId> lineage_;  // By size: a chain of sets, each grown from the one before. It caches `grown_from_`.
};

}  // namespace maskwire
