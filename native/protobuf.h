// The protobuf wire format, for the few messages on the path of a step.
//
// The service and the client both read and write them in place. Linking libprotobuf instead would make it a build
// dependency of every install, and cost an allocation for each row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace maskwire::protobuf {

struct Malformed : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Walks the fields of one untrusted message. It reads nothing outside the message, and throws Malformed instead.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : rest_(message) {}

  // Moves to the next field. One that the caller does not look at is thereby skipped.
  bool next() {
    if (rest_.empty()) return false;
    uint64_t tag = take_varint(rest_);
    if (tag >> 3 == 0 || tag > std::numeric_limits<uint32_t>::max()) throw Malformed("a field number is out of range");
    field_ = static_cast<uint32_t>(tag >> 3);
    type_ = static_cast<WireType>(tag & 7);
    switch (type_) {
      case WireType::kVarint:
        number_ = take_varint(rest_);
        return true;
      case WireType::kFixed64:
        number_ = take_fixed64(rest_);
        return true;
      case WireType::kBytes:
        bytes_ = take(rest_, take_varint(rest_));
        return true;
      case WireType::kFixed32:
        take(rest_, 4);
        return true;
    }
    throw Malformed("a field has an unknown wire type");
  }

  uint32_t field() const { return field_; }

  bool boolean() const { return expect(WireType::kVarint).number_ != 0; }
  uint32_t uint32() const { return narrow(expect(WireType::kVarint).number_); }
  uint64_t uint64() const { return expect(WireType::kVarint).number_; }
  uint64_t fixed64() const { return expect(WireType::kFixed64).number_; }
  std::string_view bytes() const { return expect(WireType::kBytes).bytes_; }

  // A repeated number may come packed or one at a time.
  template <typename Visit>
  void each_uint32(Visit visit) const {
    if (type_ != WireType::kBytes) return visit(uint32());
    for (std::string_view packed = bytes_; !packed.empty();) visit(narrow(take_varint(packed)));
  }

  template <typename Visit>
  void each_fixed64(Visit visit) const {
    if (type_ != WireType::kBytes) return visit(fixed64());
    for (std::string_view packed = bytes_; !packed.empty();) visit(take_fixed64(packed));
  }

 private:
  const FieldReader& expect(WireType type) const {
    if (type_ != type) throw Malformed("field " + std::to_string(field_) + " has the wrong wire type");
    return *this;
  }

  static uint32_t narrow(uint64_t number) {
    if (number > std::numeric_limits<uint32_t>::max()) throw Malformed("a number does not fit 32 bits");
    return static_cast<uint32_t>(number);
  }

  static std::string_view take(std::string_view& from, uint64_t size) {
    if (size > from.size()) throw Malformed("the message is cut short");
    std::string_view taken = from.substr(0, size);
    from.remove_prefix(size);
    return taken;
  }

  static uint64_t take_varint(std::string_view& from) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      auto byte = static_cast<uint8_t>(take(from, 1)[0]);
      number |= uint64_t{byte & 0x7Fu} << shift;
      if (byte < 0x80) return number;
    }
    throw Malformed("a varint is too long");
  }

  static uint64_t take_fixed64(std::string_view& from) {
    std::string_view bytes = take(from, 8);
    uint64_t number = 0;
    for (int i = 0; i < 8; ++i) number |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
    return number;
  }

  std::string_view rest_;
  uint32_t field_ = 0;
  WireType type_ = WireType::kVarint;
  uint64_t number_ = 0;
  std::string_view bytes_;
};

// Builds one message. Every call writes its field, zero or not.
class FieldWriter {
 public:
  void varint(uint32_t field, uint64_t number) {
    put_tag(field, WireType::kVarint);
    put_varint(out_, number);
  }

  void fixed64(uint32_t field, uint64_t number) {
    put_tag(field, WireType::kFixed64);
    for (int i = 0; i < 8; ++i) out_.push_back(static_cast<char>(number >> (8 * i)));
  }

  void bytes(uint32_t field, std::string_view bytes) {
    put_tag(field, WireType::kBytes);
    put_varint(out_, bytes.size());
    out_.append(bytes);
  }

  template <typename Numbers>
  void packed(uint32_t field, const Numbers& numbers) {
    if (numbers.empty()) return;
    message(field, [&] {
      for (uint32_t number : numbers) put_varint(out_, number);
    });
  }

  // What `write` adds to this writer becomes the nested message.
  template <typename Write>
  void message(uint32_t field, Write write) {
    put_tag(field, WireType::kBytes);
    size_t start = out_.size();
    write();
    std::string length;
    put_varint(length, out_.size() - start);
    out_.insert(start, length);
  }

  size_t size() const { return out_.size(); }
  void truncate(size_t size) { out_.resize(size); }
  const std::string& data() const { return out_; }

 private:
  void put_tag(uint32_t field, WireType type) { put_varint(out_, uint64_t{field} << 3 | static_cast<uint8_t>(type)); }

  static void put_varint(std::string& out, uint64_t number) {
    for (; number >= 0x80; number >>= 7) out.push_back(static_cast<char>(number | 0x80));
    out.push_back(static_cast<char>(number));
  }

  std::string out_;
};

}  // namespace maskwire::protobuf
