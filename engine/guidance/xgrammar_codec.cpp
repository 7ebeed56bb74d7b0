#include "engine/guidance/xgrammar_codec.h"

#include <compiled_grammar_impl.h>
#include <grammar_impl.h>

#include "comm/wire.h"
#include "common/errors.h"

namespace baton {
namespace {

using Words = std::vector<uint32_t>;  // these travel as one block

/// A rule's part of the grammar's one automaton.
struct PackedRule {
  int start = 0;
  std::vector<int32_t> ends;
  int edges = 0, nodes = 0;
};
BATON_WIRE_FIELDS(PackedRule, start, ends, edges, nodes)

/// What is known of the tokens in one state of the parser.
struct PackedMask {
  int rule = 0, sequence = 0, element = 0, sub_element = 0;
  xgrammar::AdaptiveTokenMask::StoreType store{};
  Words accepted, rejected, uncertain, accepted_bits;
};
BATON_WIRE_FIELDS(PackedMask, rule, sequence, element, sub_element, store, accepted, rejected, uncertain,
                  accepted_bits)

struct PackedGrammar {
  std::string json;  // of the grammar, less its rules' automata
  std::vector<PackedRule> rules;
  std::vector<PackedMask> masks;
};
BATON_WIRE_FIELDS(PackedGrammar, json, rules, masks)

Words words_of(const std::vector<int32_t>& indices) { return {indices.begin(), indices.end()}; }

Words words_of(const xgrammar::DynamicBitset& bits) {
  Words words(xgrammar::DynamicBitset::GetBufferSize(bits.Size()));
  if (xgrammar::DynamicBitset view(bits.Size(), words.data()); !words.empty()) view = bits;
  return words;
}

}  // namespace

std::string encode_grammar(const xgrammar::CompiledGrammar& compiled) {
  PackedGrammar packed;
  xgrammar::Grammar bare(std::make_shared<xgrammar::Grammar::Impl>(*compiled->grammar.ImplPtr()));
  for (const auto& rule : std::exchange(bare->per_rule_fsms, {})) {
    const xgrammar::CompactFSMWithStartEnd& part = rule.value().GetFsm();
    BATON_CHECK(part.GetFsm().ImplPtr() == bare->complete_fsm.ImplPtr());
    packed.rules.push_back({part.GetStart(), part.GetEnds(), rule->GetEdgeNum(), rule->GetNodeNum()});
  }
  bare->optimized = false;
  packed.json = bare.SerializeJSON();
  for (const auto& [state, mask] : compiled->adaptive_token_mask_cache) {
    packed.masks.push_back({state.rule_id, state.sequence_id, state.element_id, state.sub_element_id,
                            mask.store_type, words_of(mask.accepted_indices), words_of(mask.rejected_indices),
                            words_of(mask.uncertain_indices), words_of(mask.accepted_bitset)});
  }
  return wire::encode(packed);
}

xgrammar::CompiledGrammar decode_grammar(const std::string& bytes, const xgrammar::TokenizerInfo& tokens) {
  auto packed = wire::decode<PackedGrammar>(bytes);
  const auto compiled = std::make_shared<xgrammar::CompiledGrammar::Impl>();
  compiled->tokenizer_info = tokens;
  xgrammar::Grammar& grammar = compiled->grammar =
      std::get<0>(xgrammar::Grammar::DeserializeJSON(packed.json));
  grammar->optimized = true;
  for (const PackedRule& rule : packed.rules) {
    grammar->per_rule_fsms.emplace_back(
        std::in_place, xgrammar::CompactFSMWithStartEnd(grammar->complete_fsm, rule.start, rule.ends),
        rule.edges, rule.nodes);
  }
  for (PackedMask& given : packed.masks) {
    xgrammar::ParserState state(given.rule, given.sequence, given.element,
                                xgrammar::ParserState::kNoPrevInputPos);
    state.sub_element_id = given.sub_element;
    xgrammar::AdaptiveTokenMask& mask = compiled->adaptive_token_mask_cache[state];
    mask.store_type = given.store;
    mask.accepted_indices.assign(given.accepted.begin(), given.accepted.end());
    mask.rejected_indices.assign(given.rejected.begin(), given.rejected.end());
    mask.uncertain_indices.assign(given.uncertain.begin(), given.uncertain.end());
    if (given.accepted_bits.empty()) continue;
    const xgrammar::DynamicBitset view(tokens.GetVocabSize(), given.accepted_bits.data());
    mask.accepted_bitset = view;  // copies the bits, where a move would keep the pointer
  }
  xgrammar::PopulateRepeatInteriorBitsets(grammar, tokens, &compiled->adaptive_token_mask_cache);
  return xgrammar::CompiledGrammar(compiled);
}

size_t grammar_bytes(const xgrammar::CompiledGrammar& compiled) {
  return MemorySize(compiled->grammar->complete_fsm) +
         xgrammar::MemorySize(compiled->adaptive_token_mask_cache);
}

}  // namespace baton
