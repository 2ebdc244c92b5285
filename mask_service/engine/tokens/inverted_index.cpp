#include "mask_service/engine/tokens/inverted_index.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// Calls `visit(character)` for each, and with kPending for an unfinished last one. False if the text is not so made.
template <class Visit>
bool for_each_character(std::string_view text, Visit visit) {
  Decoder decoder;
  for (u8 byte : text) {
    u32 character = decoder.feed(byte, false);
    if (character == Decoder::kInvalid) return false;
    if (character != Decoder::kPending) visit(character);
  }
  if (decoder.is_between()) return !text.empty();
  visit(Decoder::kPending);
  return decoder.any_pending(
      [](CharRange range) { return range.first < 0xD800 || (range.last > 0xDFFF && range.first <= kLastCodePoint); });
}

}  // namespace

InvertedIndex::InvertedIndex(const Trie& trie, std::span<const std::string_view> texts, u32 mask_words)
    : mask_words_(mask_words), ids_(trie.tokens().begin(), trie.tokens().end()), lengths_(32 * mask_words) {
  Lists<u32> spelled;
  std::vector<u32> own, symbol_of(Decoder::kPending + 1);
  for (std::string_view text : texts) {
    own.clear();
    if (!for_each_character(text, [&](u32 character) { own.push_back(character); })) own.clear();
    for (u32 character : own) symbol_of[character] = 1;
    spelled.add(own);
  }
  for (u32 character = 0; character <= kLastCodePoint; character++) {
    if (character < 128) {
      symbol_of[character] = character;
    } else if (symbol_of[character]) {
      symbol_of[character] = kFirstRankedSymbol + u32(characters_.size());
      characters_.push_back(character);
    }
  }
  symbol_of[Decoder::kPending] = kUnfinishedSymbol;
  u32 symbol_count = kFirstRankedSymbol + u32(characters_.size());
  all_symbols_.add(0, symbol_count);

  auto places_by_symbol = [&](bool of_tails) {
    return Lists<u32>::grouped(symbol_count, [&](auto put) {
      for (u32 place = 0; place < spelled.size(); place++) {
        if (spelled[place].empty()) continue;
        for (u32 character : of_tails ? spelled[place].subspan(1) : spelled[place].first(1))
          put(symbol_of[character], place);
      }
    });
  };
  Lists<u32> in_tails = places_by_symbol(true);
  shares_.resize(128 + all_symbols_.words().size());
  for (u32 symbol = 0; symbol < symbol_count; symbol++) {
    float share = float(in_tails[symbol].size()) / float(1 + in_tails.item_count());
    symbol < 128 ? shares_[symbol] = share : shares_[128 + symbol / 64] += share / 64;
  }
  heads_ = gather(places_by_symbol(false));
  tails_ = gather(std::move(in_tails));

  by_length_.assign(kMaxLength + 2, none());
  for (u32 place = 0; place < spelled.size(); place++) {
    u32 length = u32(spelled[place].size());
    longest_ = std::max(longest_, length);
    if (length) add(by_length_[lengths_[ids_[place]] = u8(std::min(length, kMaxLength + 1))], place);
  }
  for (u32 length = 1; length < by_length_.size(); length++) unite(by_length_[length], by_length_[length - 1]);
}

InvertedIndex::Postings InvertedIndex::gather(Lists<u32> places) const {
  // A list this long takes half the memory of a run's bitsets.
  size_t enough = std::max<size_t>(mask_words_, 8);
  Postings postings{.beyond_ascii = none()};
  for (u32 begin = 0, end; begin < places.size(); begin = end) {
    Run run{begin, begin, none()};
    size_t held = 0;
    for (end = begin; end < places.size() && held < enough; held += places[end++].size()) {
      if (end > begin && (places[end].size() >= enough || end == kUnfinishedSymbol)) break;
      for (u32 place : places[end]) add(run.holders, place);
    }
    for (u32 symbol = begin; symbol < end; symbol++)
      postings.places.add(end - begin > 1 ? places[symbol] : std::span<const u32>());
    if (begin >= kUnfinishedSymbol) unite(postings.beyond_ascii, run.holders);
    run.end = end;
    postings.runs.push_back(std::move(run));
  }
  return postings;
}

DualBitset InvertedIndex::holding(const Postings& postings, const SymbolSet& symbols) const {
  u32 symbol_count = postings.places.size();
  bool has_all_beyond = symbols.count(kUnfinishedSymbol, symbol_count) == symbol_count - kUnfinishedSymbol;
  DualBitset found = has_all_beyond ? postings.beyond_ascii : none();
  for (const Run& run : postings.runs) {
    if (has_all_beyond && run.begin >= kUnfinishedSymbol) break;
    u32 count = symbols.count(run.begin, run.end);
    if (count) spend(mask_words_ / 32);
    if (count == run.end - run.begin) {
      unite(found, run.holders);
    } else if (count) {
      for (u32 symbol = run.begin; symbol < run.end; symbol++) {
        if (!symbols.has(symbol)) continue;
        for (u32 place : postings.places[symbol]) add(found, place);
      }
    }
  }
  return found;
}

void InvertedIndex::add_symbols(SymbolSet& symbols, CharRange characters) const {
  symbols.add(characters.first, std::min(characters.last + 1, 128u));
  if (characters.last < 128) return;
  auto begin = std::ranges::lower_bound(characters_, characters.first);
  auto end = std::upper_bound(begin, characters_.end(), characters.last);
  symbols.add(kFirstRankedSymbol + u32(begin - characters_.begin()),
              kFirstRankedSymbol + u32(end - characters_.begin()));
}

float InvertedIndex::share(const SymbolSet& symbols) const {
  float total = 0;
  for (size_t i = 0; i < symbols.words().size(); i++) {
    if (i >= 2) total += float(std::popcount(symbols.word(i))) * shares_[128 + i];
    for (u64 bits = i < 2 ? symbols.word(i) : 0; bits; bits &= bits - 1)
      total += shares_[64 * i + std::countr_zero(bits)];
  }
  return total;
}

size_t InvertedIndex::bytes() const {
  size_t bitsets = heads_.runs.size() + tails_.runs.size() + by_length_.size() + 2;
  return bitsets * 8 * mask_words_ + heads_.places.bytes() + tails_.places.bytes() + bytes_of(ids_) +
         bytes_of(characters_) + bytes_of(lengths_);
}

}  // namespace maskwire
