// Tells when an item of a JSON array equals an earlier one, whatever its spacing, its escapes and its order of keys.
//
// After `[{"a": 1, "b": "x"}, {"b": "\u0078", "a": 1.0}` both objects have one hash, so the scan says that the item
// repeats, and an array that compares its items goes no further. Equal values always have equal hashes, so a collision
// could only forbid an item.
//
// An atom is a key, a string, a number or a constant. An item with an atom that the array has not had yet cannot
// repeat, and is safe. Most items are safe after a few bytes, and from then on cost the masks almost nothing.
#pragma once

#include "mask_service/engine/characters/decoder.h"
#include "mask_service/engine/lexemes/value_sets.h"
#include "native/bytes.h"

namespace maskwire {

// What has been read since the first item of the outermost array that compares its items.
enum class ScanId : u32 { kOutside, kStart };

class ItemScanner {
 public:
  ItemScanner();

  // It takes any bytes, and means something only for JSON.
  ScanId step(ScanId id, u8 byte);

  // Whether an item would repeat one of its own array, if it ended here.
  bool repeats(ScanId id) { return id != ScanId::kOutside && settled(at(id)).repeats; }
  // No open item can repeat, however it goes on. Only a comma between items ends that.
  bool is_safe(ScanId id) const { return id == ScanId::kOutside || at(id).is_safe; }
  // The same, if the number or constant in hand ended here.
  bool would_be_safe(ScanId id) { return is_safe(id) || settled(at(id)).is_safe; }
  // The byte takes the string in hand away from every atom so far.
  bool turns_safe(ScanId id, u8 byte) const;
  bool is_in_object(ScanId id) const { return id != ScanId::kOutside && level(at(id).level).is_object; }
  // The bytes of the number or constant in hand.
  u32 bare_bytes(ScanId id) const { return at(id).mode == kBare ? link(at(id).text).length : 0; }

  void write(ScanId id, std::string& out) const;
  ScanId read(Reader& reader);
  // About how many bytes `write` takes.
  size_t written_bytes(ScanId id) const;

  size_t bytes() const { return sets_.bytes() + scans_.bytes() + levels_.bytes() + links_.bytes(); }

 private:
  using Hash = std::array<u32, 2>;
  enum Mode : u8 { kBetween, kString, kBare };

  // An open array or object.
  struct Level {
    u32 outer = kNone;
    u32 is_object = false;
    Hash content{};  // An object's is a sum, so that order does not count.
    Hash key{};      // Zero while a key is due.
    SetId items = SetId::kEmpty;
  };
  // The last byte of a decoded atom. Link 0 is the empty text.
  struct Link {
    u32 previous = 0;
    u32 byte = 0;
    u32 length = 0;
  };
  struct Scan {
    u32 level = 0;
    SetId atoms = SetId::kEmpty;
    u32 text = 0;
    SetRange along;  // The atoms that start with the string in hand.
    Decoder decoder;
    Mode mode = kBetween;
    u8 is_safe = true;
    u16 repeats = false;
  };

  Scan at(ScanId id) const { return scans_.value<Scan>(u32(id) - 1); }
  ScanId intern(const Scan& scan) { return ScanId(scans_.intern_value(scan) + 1); }
  Level level(u32 id) const { return levels_.value<Level>(id); }
  Link link(u32 id) const { return links_.value<Link>(id); }
  std::string spell(u32 text) const;

  void step_in_string(Scan& scan, u8 byte);
  void append(Scan& scan, u8 byte);
  Scan settled(Scan scan);
  void end_atom(Scan& scan, const std::string& atom);
  void end_value(Scan& scan, Hash value);

  ValueSets sets_;
  Interner<u32> scans_;
  Interner<u32> levels_;
  Interner<u32> links_;
};

}  // namespace maskwire
