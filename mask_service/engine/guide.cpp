#include "mask_service/engine/guide.h"

#include "mask_service/engine/parser/left_recursion.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// Binding is one step. Its program is at hand already, but tables of lengths may be far larger.
class BindLimits : Watcher {
 public:
  BindLimits(const StepLimits& limits, size_t program_bytes)
      : limits_(limits), allowed_(kLexemeBytesPerByte * program_bytes) {}

  // A lexeme's tables grow after it is loaded, and before the next is.
  void note(std::shared_ptr<const Lexeme> lexeme) {
    if (!counted_.insert(lexeme.get()).second) return;
    earlier_bytes_ = bytes();
    last_ = std::move(lexeme);
  }

 private:
  static constexpr size_t kLexemeBytesPerByte = 16;

  size_t bytes() const { return earlier_bytes_ + (last_ ? last_->bytes() : 0); }
  void on_tick() override {
    limits_.check_work(spent());
    limits_.check_bytes(bytes(), allowed_);
  }

  const StepLimits& limits_;
  size_t allowed_;
  std::unordered_set<const Lexeme*> counted_;
  std::shared_ptr<const Lexeme> last_;
  size_t earlier_bytes_ = 0;
};

}  // namespace

void StepLimits::check_state(size_t bytes) const {
  if (bytes <= max_state_bytes) return;
  throw Error(Error::Kind::kTooLarge, "a state takes " + std::to_string(bytes) + " bytes; max_state_bytes is " +
                                          std::to_string(max_state_bytes));
}

void StepLimits::check_work(u64 steps) const {
  if (steps <= max_step_work) return;
  throw Error(Error::Kind::kTooLarge,
              "one step under this guide takes more work than max_step_work, " + std::to_string(max_step_work));
}

void StepLimits::check_bytes(size_t bytes, size_t allowed_anyway) const {
  if (bytes <= allowed_anyway + max_step_bytes) return;
  throw Error(Error::Kind::kTooLarge,
              "one step under this guide takes more memory than max_step_bytes, " + std::to_string(max_step_bytes));
}

Engine::Engine(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
               bool drops_first_space, std::shared_ptr<CacheBudget> budget, StepLimits limits, FastPaths fast_paths)
    : vocabulary_(std::move(tokens), special_ids, std::move(eos_ids), drops_first_space),
      limits_(limits),
      budget_(std::move(budget)),
      indices_(vocabulary_, *budget_, fast_paths),
      eos_mask_(Mask::of(vocabulary_.eos_ids(), vocabulary_.mask_words())) {
  indices_.digest(eos_mask_);
}

std::shared_ptr<Guide> Engine::bind(std::string encoded) {
  BindLimits limits(limits_, encoded.size());
  auto source = [&](std::string_view key) {
    auto lexeme = indices_.lexeme(key);
    limits.note(lexeme);
    return lexeme;
  };
  auto program =
      std::make_shared<const Program>(std::move(encoded), vocabulary_.alphabet(), source, true, &vocabulary_);
  if (program->is_recursive()) refuse_left_recursion(*program);
  if (!program->is_live(program->root())) {
    std::string missing;
    for (char character = ' '; character <= '~'; character++) {
      if (!vocabulary_.alphabet().has(character)) missing += {' ', character};
    }
    if (!vocabulary_.alphabet().has('\t')) missing += " tab";
    if (!vocabulary_.alphabet().has('\n')) missing += " newline";
    throw Error(Error::Kind::kGuide, "this tokenizer cannot spell any text that the guide matches" +
                                         (missing.empty() ? "" : "; in ASCII, it has no token for" + missing));
  }
  return std::make_shared<Guide>(shared_from_this(), std::move(program));
}

Guide::~Guide() {
  for (const auto& slot : slots_) engine_->budget().remove(*slot);
}

PoolSlot* Guide::slot(u32 number) {
  std::lock_guard lock(mutex_);
  return number < slots_.size() ? slots_[number].get() : nullptr;
}

PoolSlot& Guide::take_slot() {
  std::lock_guard lock(mutex_);
  for (size_t number = 0;; number++) {
    if (number == slots_.size()) slots_.push_back(engine_->budget().add_slot(u32(number)));
    if (slots_[number]->mutex.try_lock()) return *slots_[number];
  }
}

std::vector<u32> dead_nodes(std::string encoded) {
  auto source = [](std::string_view key) { return std::make_shared<const Lexeme>(key, Alphabet::everything(), 0); };
  Program program(std::move(encoded), Alphabet::everything(), source, false);
  std::vector<u32> dead;
  for (u32 node = 0; node <= program.root(); node++) {
    if (!program.is_live(node)) dead.push_back(node);
  }
  return dead;
}

}  // namespace maskwire
