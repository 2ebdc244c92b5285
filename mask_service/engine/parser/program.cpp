#include "mask_service/engine/parser/program.h"

#include "mask_service/engine/lexemes/exclusion.h"
#include "native/meter.h"

namespace maskwire {
namespace {

constexpr u32 kLiteral = 1, kOpensQuote = 2, kTakesSpecial = 4, kTakesEos = 8;
// A leaf with at least this many values never runs out of them.
constexpr u32 kPlenty = 1u << 30;

}  // namespace

// Finds the live nodes as a least fixed point, so that a recursion with no way out is dead.
class Program::Trimmer {
 public:
  Trimmer(Program& program, const Alphabet& alphabet, const LexemeSource& source, bool for_matching)
      : program_(program), source_(source), for_matching_(for_matching), spells_all_(alphabet.is_everything()) {}

  void run() {
    // Children come before their parents, except on the way back round a recursion.
    for (bool changed = true; changed; changed &= program_.recursive_) {
      changed = false;
      for (u32 node = 0; node < program_.size(); node++) {
        if (!program_.is_live(node) && evaluate(node)) program_.nodes_[node].live = changed = true;
      }
    }
    for (u32 node = 0; node < program_.size(); node++) {
      // A node that was found live early may have gained choices since.
      if (program_.recursive_ && program_.kind(node) >= NodeKind::kRepeat) evaluate(node);
      if (program_.kind(node) != NodeKind::kRepeat) continue;
      RepeatNode& repeat = program_.repeats_[program_.nodes_[node].detail];
      for (auto& edges : repeat.edges) std::erase_if(edges, [&](auto edge) { return !is_usable(repeat, edge); });
    }
  }

 private:
  bool evaluate(u32 node) {
    spend(5 + program_.children(node).size());
    auto is_live = [&](u32 child) { return program_.is_live(child); };
    switch (program_.kind(node)) {
      case NodeKind::kLexeme: {
        // The compiler writes no empty lexeme.
        if (!for_matching_ && spells_all_) return true;
        const LexemeNode& loaded = load(node);
        loaded.lexeme->automaton().lengths().prepare(loaded.length);
        return loaded.lexeme->fits(loaded.start, loaded.length);
      }
      case NodeKind::kWords:
        return !program_.words(node).items.empty();
      case NodeKind::kSequence:
        return std::ranges::all_of(program_.children(node), is_live) && !runs_dry(program_.children(node));
      case NodeKind::kChoice:
        return std::ranges::any_of(program_.children(node), is_live);
      case NodeKind::kJunction:
        // Whatever barrier the text has left, it must be able to go on.
        return std::ranges::all_of(program_.children(node), is_live);
      case NodeKind::kRepeat:
        return evaluate(program_.repeats_[program_.nodes_[node].detail]);
      case NodeKind::kObject:
        return std::ranges::all_of(program_.children(node).first(ObjectNode::kGlueCount), is_live) &&
               evaluate(program_.objects_[program_.nodes_[node].detail], program_.children(node));
      default:
        return true;
    }
  }

  // A repeat that must never end is a dead end if the vocabulary cannot spell its item or its separator.
  bool runs_dry(std::span<const u32> parts) const {
    if (program_.kind(parts.back()) != NodeKind::kForever || program_.kind(parts[0]) != NodeKind::kRepeat) return false;
    return !std::ranges::all_of(program_.children(parts[0]), [&](u32 child) { return program_.is_live(child); });
  }

  const LexemeNode& load(u32 node) {
    LexemeNode& entry = program_.lexemes_[program_.nodes_[node].detail];
    if (!entry.lexeme) entry.lexeme = source_(entry.key);
    check(entry.lexeme->is_valid(entry.start), "program");
    return entry;
  }

  u32 count_values(u32 node, u32 cap) {
    u64 total = 0;
    for (u32 alternative : program_.alternatives(node)) {
      const LexemeNode& entry = load(alternative);
      total += entry.lexeme->automaton().count_words(0, entry.length, cap);
    }
    return u32(std::min<u64>(total, cap));
  }

  bool is_usable(const RepeatNode& repeat, RepeatNode::Edge edge) {
    if (!program_.is_live(edge.child)) return false;
    // With this many values for each item, earlier items cannot use up what a later one needs.
    return !repeat.distinct || count_values(edge.child, repeat.count.min) == repeat.count.min;
  }

  bool evaluate(RepeatNode& repeat) {
    LengthGraph graph;
    for (u32 state = 0; state < repeat.edges.size(); state++) {
      for (RepeatNode::Edge edge : repeat.edges[state]) {
        if (!is_usable(repeat, edge)) continue;
        graph.targets.push_back(edge.target);
        repeat.scarce |= repeat.distinct && count_values(edge.child, kPlenty) < kPlenty;
      }
      graph.end_state(repeat.accepting[state]);
    }
    repeat.lengths = Lengths(std::move(graph));
    // A separator is never recursive, so it is settled by now.
    if (repeat.separator != kNone && !program_.is_live(repeat.separator))
      repeat.count.max = std::min(repeat.count.max, 1u);
    if (repeat.count.min > repeat.count.max) return false;
    repeat.lengths.prepare(repeat.count);
    return repeat.lengths.fits(0, repeat.count);
  }

  // Counts the keys of a class that are not members, up to `cap`.
  u32 count_unnamed(const ObjectKeys& keys, u32 key_node, u32 cap) {
    static const ValueSets& kNoSets = *new ValueSets;
    Exclusion members{kNone, keys.names, kNoSets};
    u32 all = count_values(key_node, saturating_add(cap, u32(keys.names.items.size())));
    if (all >= u64(cap) + keys.names.items.size()) return cap;
    const LexemeNode& entry = program_.lexeme(key_node);
    return all - members.count_reachable(*entry.lexeme, entry.start, entry.length, members.start(*entry.lexeme));
  }

  bool evaluate(ObjectNode& object, std::span<const u32> children) {
    ObjectKeys& keys = object.keys;
    for (u32 member : keys.member_of_spelling) {
      keys.members[member].usable = program_.is_live(children[ObjectNode::member_value(member)]);
    }
    for (u32 member = 0; member < keys.members.size(); member++) {
      if (keys.members[member].role != ObjectKeys::Role::kValueClass) continue;
      keys.members[member].usable = program_.is_live(children[ObjectNode::member_value(member)]);
    }
    std::vector<u32> counted;
    keys.unnamed_supply = 0;
    for (u32 other = 0; other < keys.others.size(); other++) {
      u32 key = children[object.other_key(other)];
      if (!program_.is_live(key) || !program_.is_live(children[object.other_value(other)])) continue;
      u32 supply = count_unnamed(keys, key, kPlenty);
      keys.others[other].usable = supply > 0;
      object.scarce |= supply < kPlenty;
      if (std::ranges::count(counted, key)) continue;
      counted.push_back(key);
      keys.unnamed_supply = std::min(kPlenty, keys.unnamed_supply + supply);
    }
    keys.choose(keys.start(), choices_);
    return choices_.any();
  }

  Program& program_;
  const LexemeSource& source_;
  bool for_matching_;
  bool spells_all_;
  KeyChoices choices_;
};

Program::Program(std::string encoded, const Alphabet& alphabet, const LexemeSource& source, bool for_matching,
                 const Vocabulary* vocabulary)
    : encoded_(std::move(encoded)) {
  Reader reader(encoded_, "program");
  check(reader.word() == kFormatVersion, "program: it is of another format version");
  u32 node_count = reader.count(12);
  reader.expect(node_count > 0);
  root_ = node_count - 1;
  nodes_.reserve(node_count + 2);
  for (u32 node = 0; node < node_count; node++) read_node(reader, node_count, alphabet, vocabulary);
  while (!reader.at_end()) stop_tokens_.push_back(reader.word());
  sort_unique(stop_tokens_);
  for (u32 node = 0; node < node_count; node++) check_children(node);

  nodes_.push_back({.kind = NodeKind::kWords, .detail = u32(words_.size())});
  words_.push_back({{""}});
  nodes_.push_back({.kind = NodeKind::kSequence, .first_child = u32(children_.size()), .child_count = 2});
  children_.insert(children_.end(), {start_word(), root_});

  Trimmer(*this, alphabet, source, for_matching).run();
  bytes_ = measure();
}

void Program::read_node(Reader& reader, u32 node_count, const Alphabet& alphabet, const Vocabulary* vocabulary) {
  u32 head = reader.word();
  reader.expect(u8(head) <= u8(NodeKind::kTokens));
  Node node{.kind = NodeKind(u8(head)), .barrier = head >> 8};
  std::string_view bytes = reader.text();
  spend(10 + (node.kind == NodeKind::kLexeme ? 0 : bytes.size()));
  Reader payload(bytes, "program");
  node.first_child = u32(children_.size());
  node.child_count = reader.count(4);
  for (u32 i = 0; i < node.child_count; i++) {
    children_.push_back(reader.word_below(node_count));
    recursive_ |= children_.back() >= size();
  }
  nodes_.push_back(node);
  read_payload(nodes_.back(), payload, alphabet, vocabulary);
  payload.expect(payload.at_end());
  compares_items_ |= node.kind == NodeKind::kRepeat && repeats_.back().compares_items;
}

void Program::read_payload(Node& node, Reader& reader, const Alphabet& alphabet, const Vocabulary* vocabulary) {
  auto is_spelled = [&](std::string_view text) { return alphabet.spells(text); };
  if (node.kind == NodeKind::kLexeme) {
    u32 flags = reader.word_below(16);
    Window length{reader.word(), reader.word()};
    u32 token_limit = reader.word();
    reader.expect(length.min <= length.max && (token_limit == kUnbounded || length.is_free()));
    node.detail = u32(lexemes_.size());
    Position start{0, flags & kOpensQuote ? Position::kBeforeQuote : 0u};
    lexemes_.push_back({reader.rest(), nullptr, start, length, token_limit, bool(flags & kLiteral),
                        bool(flags & (kLiteral | kTakesSpecial)), bool(flags & kTakesEos)});
    takes_eos_ |= lexemes_.back().takes_eos;
  } else if (node.kind == NodeKind::kWords) {
    node.detail = u32(words_.size());
    std::vector<std::string_view>& items = words_.emplace_back(reader.list(reader.count(1))).items;
    reader.expect(std::ranges::adjacent_find(items, std::greater_equal{}) == items.end());
    std::erase_if(items, std::not_fn(is_spelled));
  } else if (node.kind == NodeKind::kTokens) {
    node.kind = NodeKind::kWords, node.detail = u32(words_.size()), node.token_leaf = u32(token_leaves_.size());
    bool is_spelled = token_leaves_.emplace_back(reader, vocabulary).example() != kNone || !vocabulary;
    words_.emplace_back().items.assign(is_spelled, TokenLeaf::kWord);
  } else if (node.kind == NodeKind::kRepeat) {
    node.detail = u32(repeats_.size());
    repeats_.push_back(read_repeat(reader, children(size() - 1)));
  } else if (node.kind == NodeKind::kObject) {
    node.detail = u32(objects_.size());
    ObjectNode& object = objects_.emplace_back(ObjectKeys(reader));
    ObjectKeys& keys = object.keys;
    reader.expect(node.child_count == object.other_key(u32(keys.others.size())));
    size_t kept = 0;
    for (size_t i = 0; i < keys.spellings.items.size(); i++) {
      if (!is_spelled(keys.spellings.items[i])) continue;
      keys.spellings.items[kept] = keys.spellings.items[i];
      keys.member_of_spelling[kept++] = keys.member_of_spelling[i];
    }
    keys.spellings.items.resize(kept);
    keys.member_of_spelling.resize(kept);
  } else if (node.kind == NodeKind::kSequence || node.kind == NodeKind::kJunction) {
    reader.expect(node.child_count > 0);
  }
}

RepeatNode Program::read_repeat(Reader& reader, std::span<const u32> children) const {
  RepeatNode repeat{.count = {reader.word(), reader.word()}};
  u32 uniqueness = reader.word_below(3);
  repeat.distinct = uniqueness == 1, repeat.compares_items = uniqueness == 2;
  repeat.separator = reader.word();
  reader.expect(repeat.separator == kNone || repeat.separator < children.size());
  if (repeat.separator != kNone) repeat.separator = children[repeat.separator];
  repeat.edges.resize(reader.count(8));
  reader.expect(!repeat.edges.empty());
  for (auto& edges : repeat.edges) {
    repeat.accepting.push_back(reader.word_below(2));
    edges.resize(reader.count(8));
    for (auto& edge : edges)
      edge = {children[reader.word_below(children.size())], reader.word_below(repeat.edges.size())};
  }
  return repeat;
}

void Program::check_children(u32 node) const {
  if (kind(node) == NodeKind::kChoice) {
    for (u32 child : children(node)) check(kind(child) != NodeKind::kChoice, "program");
  } else if (kind(node) == NodeKind::kJunction) {
    for (const u32& child : children(node)) {
      for (u32 option : alternatives(child)) check(kind(option) != NodeKind::kJunction, "program");
    }
  } else if (kind(node) == NodeKind::kObject) {
    for (u32 other = 0; other < object(node).keys.others.size(); other++) {
      u32 key = children(node)[object(node).other_key(other)];
      // Keys are counted as if no token limit could cut one short.
      check(kind(key) == NodeKind::kLexeme && lexeme(key).token_limit == kUnbounded, "program");
    }
  } else if (kind(node) == NodeKind::kRepeat && repeat(node).distinct) {
    for (const auto& edges : repeat(node).edges) {
      for (const RepeatNode::Edge& edge : edges) {
        for (u32 item : alternatives(edge.child)) check(kind(item) == NodeKind::kLexeme, "program");
      }
    }
  }
}

std::vector<u32> Program::value_leaves(u32 node) const {
  std::vector<u32> leaves;
  if (!keeps_values(node)) return leaves;
  if (kind(node) == NodeKind::kObject) {
    for (u32 other = 0; other < object(node).keys.others.size(); other++)
      leaves.push_back(children(node)[object(node).other_key(other)]);
  } else {
    for (const auto& edges : repeat(node).edges) {
      for (const RepeatNode::Edge& edge : edges)
        std::ranges::copy(alternatives(edge.child), std::back_inserter(leaves));
    }
  }
  sort_unique(leaves);
  std::erase_if(leaves, [&](u32 leaf) { return !is_live(leaf); });
  return leaves;
}

u32 Program::longest_loopless_value() const {
  u64 longest = 0;
  for (const LexemeNode& node : lexemes_) {
    // A string that is made of several leaves may be long without any loop.
    if (node.lexeme->decodes_json() && !node.lexeme->is_json()) return kUnbounded;
    const BoundAutomaton& automaton = node.lexeme->automaton();
    // Below an upper bound a loop may give only a few values, unless it takes any character.
    bool is_unlimited = node.length.max == kUnbounded || automaton.takes_everything(0);
    longest = std::max(longest, is_unlimited ? u64(node.length.min) + automaton.size() : node.length.max);
  }
  auto note = [&](const Words& words) {
    spend(words.items.size());
    for (std::string_view word : words.items) longest = std::max<u64>(longest, word.size());
  };
  for (const Words& words : words_) note(words);
  for (const ObjectNode& object : objects_) note(object.keys.spellings);
  return saturate(longest);
}

std::vector<std::string_view> Program::lexeme_keys() const {
  std::vector<std::string_view> keys;
  for (const LexemeNode& entry : lexemes_) keys.push_back(entry.key);
  sort_unique(keys);
  return keys;
}

size_t Program::measure() const {
  size_t total = sizeof(Program) + encoded_.size() + bytes_of(nodes_) + bytes_of(children_) + bytes_of(lexemes_);
  // Lexemes are shared, but a guide keeps its own alive.
  std::vector<const Lexeme*> held;
  for (const LexemeNode& entry : lexemes_) held.push_back(entry.lexeme.get());
  sort_unique(held);
  for (const Lexeme* lexeme : held) total += lexeme ? lexeme->bytes() : 0;
  for (const Words& words : words_) total += sizeof(Words) + bytes_of(words.items);
  for (const RepeatNode& entry : repeats_)
    total += sizeof(RepeatNode) + 2 * entry.lengths.bytes() + bytes_of(entry.edges);
  for (const TokenLeaf& leaf : token_leaves_) total += leaf.bytes();
  for (const ObjectNode& entry : objects_) total += entry.keys.bytes();
  return total;
}

}  // namespace maskwire
