// Reading and writing the engine's binary formats. Every read is checked, because the bytes are untrusted.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "native/common.h"

namespace maskwire {

class Reader {
 public:
  // `what` names the format in errors.
  Reader(std::string_view bytes, const char* what) : bytes_(bytes), what_(what) {}

  void expect(bool holds) const { check(holds, what_); }
  bool at_end() const { return bytes_.empty(); }

  std::string_view take(size_t size) {
    expect(size <= bytes_.size());
    std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return taken;
  }
  std::string_view rest() { return take(bytes_.size()); }

  u32 word() {
    u32 value;
    std::memcpy(&value, take(4).data(), 4);
    return value;
  }
  u32 word_below(u64 end) { return below(word(), end); }
  // A count of items that each take at least `item_bytes`, so that allocating for them is safe.
  u32 count(size_t item_bytes) {
    u32 value = word();
    return below(value, bytes_.size() / item_bytes + 1);
  }
  std::string_view text() { return take(word()); }
  // `count` UTF-8 strings, each ended by the byte 0xFF.
  std::vector<std::string_view> list(size_t count) {
    std::vector<std::string_view> items(count);
    for (std::string_view& item : items) {
      item = take(bytes_.find('\xFF'));
      take(1);
    }
    return items;
  }

  u32 varint() {
    u64 value = 0;
    for (int shift = 0;; shift += 7) {
      expect(shift < 35);
      u8 byte = take(1)[0];
      value |= u64(byte & 127) << shift;
      if (byte < 128) return below(value, u64{1} << 32);
    }
  }
  u32 varint_below(u64 end) { return below(varint(), end); }
  // As `count`, for items of at least one byte.
  u32 varint_count() {
    u32 value = varint();
    return below(value, bytes_.size() + 1);
  }

 private:
  u32 below(u64 value, u64 end) const {
    expect(value < end);
    return u32(value);
  }

  std::string_view bytes_;
  const char* what_;
};

inline void write_word(std::string& out, u32 value) { out.append(reinterpret_cast<const char*>(&value), 4); }

inline void write_varint(std::string& out, u32 value) {
  for (; value >= 128; value >>= 7) out.push_back(char(value | 128));
  out.push_back(char(value));
}

inline void write_sized(std::string& out, std::string_view text) {
  write_varint(out, u32(text.size()));
  out += text;
}

}  // namespace maskwire
