"""Decoding as ONNX ops, which give an export's answers to a program that has no decoder of ours.

Each function restates one decoder, in ONNX's text syntax, and the tests hold the two together. Nothing here needs the
package onnx. Names in capitals are constants.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multihead.decoding.span_scores import DOUBT, FAMILIAR
from multihead.decoding.viterbi import FORBIDDEN, penalties
from multihead.text.schemes import OUTSIDE, Scheme

# The `attention_mask` of a word's first token. An input of its own would have to be optional, and onnxruntime for
# Node.js ignores those.
WORD_START = 2

_COMMON = {"ZERO": 0, "ONE": 1, "NONE": -1, "AXIS_0": [0], "AXIS_1": [1], "AXIS_2": [2], "LAST": [-1], "END": [2**31]}
_COMMON |= {"ZERO_F": 0.0, "HALF_F": 0.5, "ONE_F": 1.0}


@dataclass(frozen=True)
class AnswerGraph:
    """`nodes` read the head's scores by their keys, the `constants`, and if `by_word` the input `attention_mask`.

    `outputs` has each one's type, as in "float[batch]". `facts` are what a caller needs to read them.
    """

    nodes: str
    constants: Mapping[str, Any]
    outputs: Mapping[str, str]
    by_word: bool = False
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Scope:
    """How a classifier turns texts away. `label` is the index that it then gives, and `rival` a trained one's."""

    label: int
    rival: int | None
    fit: Sequence[float] | None
    temperature: float


def best_label(classes: np.ndarray, count: int, temperature: float, scope: Scope | None) -> AnswerGraph:
    """`classes` are the indices of those of the `count` labels that compete."""
    ruled_out = penalties(np.isin(np.arange(count), classes))
    constants: dict[str, Any] = _COMMON | {"TEMPERATURE": temperature, "RULED_OUT": ruled_out}
    outputs = {"label": "int64[batch]", "score": "float[batch]", "probabilities": f"float[batch, {count}]"}
    nodes = """
        cooled = Div(logits, TEMPERATURE)
        competing = Add(cooled, RULED_OUT)
        shares = Softmax<axis = 1>(competing)
        best = ArgMax<axis = 1, keepdims = 0>(shares)
        best_share = ReduceMax<axes = [1], keepdims = 0>(shares)
    """
    if scope is None:
        nodes += "label = Identity(best) score = Identity(best_share) probabilities = Identity(shares)"
        return AnswerGraph(nodes, constants, outputs)
    constants |= {"CLASSES": classes, "UNKNOWN": scope.label}
    if scope.fit:
        *weights, bias = scope.fit
        rivals = np.zeros(count)  # the evidence is the energy less each rival, so the rivals add up to one product
        rivals[classes] = weights[0] / len(classes)
        if scope.rival is not None:
            rivals[scope.rival] = weights[1]
        constants |= {"SOFTNESS": scope.temperature, "GAIN": scope.temperature * sum(weights)}
        constants |= {"RIVALS": rivals, "BIAS": bias}
        nodes += """
            of_classes = Gather<axis = 1>(logits, CLASSES)
            softened = Div(of_classes, SOFTNESS)
            energy = ReduceLogSumExp<axes = [1], keepdims = 0>(softened)
            gained = Mul(energy, GAIN)
            weighted = Mul(logits, RIVALS)
            rivals = ReduceSum<keepdims = 0>(weighted, AXIS_1)
            evidence = Sub(gained, rivals)
            odds = Add(evidence, BIAS)
            in_scope = Sigmoid(odds)
            factor = Identity(in_scope)
        """
    else:
        nodes += """
            of_all = Softmax<axis = 1>(logits)
            of_classes = Gather<axis = 1>(of_all, CLASSES)
            in_scope = ReduceMax<axes = [1], keepdims = 0>(of_classes)
            factor = Div(in_scope, best_share)
        """
    nodes += """
        is_outside = Less(in_scope, HALF_F)
        outside = Sub(ONE_F, in_scope)
        inside = Mul(best_share, factor)
        label = Where(is_outside, UNKNOWN, best)
        score = Where(is_outside, outside, inside)
        factors = Unsqueeze(factor, AXIS_1)
        probabilities = Mul(shares, factors)
    """
    return AnswerGraph(nodes, constants, outputs | {"in_scope": "float[batch]"})


def chosen_labels(calibration: Sequence[float] | None, thresholds: np.ndarray) -> AnswerGraph:
    slope, bias = calibration or (1.0, 0.0)
    nodes = """
        scaled = Mul(logits, SLOPE)
        odds = Add(scaled, BIAS)
        probabilities = Sigmoid(odds)
        chosen = GreaterOrEqual(probabilities, THRESHOLDS)
    """
    outputs = {"chosen": f"bool[batch, {len(thresholds)}]", "probabilities": f"float[batch, {len(thresholds)}]"}
    return AnswerGraph(nodes, {"SLOPE": slope, "BIAS": bias, "THRESHOLDS": thresholds.astype(float)}, outputs)


# In what follows, the sentence's edge is one more tag. Padding has it, and leaves the state of a scan as it is.
_WORDS = """
    is_first = Equal(attention_mask, WORD_START)
    first_flags = Cast<to = 7>(is_first)
    first_counts = ReduceSum<keepdims = 0>(first_flags, AXIS_1)
    most_words = ReduceMax(first_counts)
    word_flags, places = TopK(first_flags, most_words)
    real = Cast<to = 9>(word_flags)
    real_3 = Unsqueeze(real, AXIS_2)
    places_3 = Unsqueeze(places, AXIS_2)
    of_words = GatherND<batch_dims = 1>(logits, places_3)
    peaks = ReduceMax<axes = [2]>(of_words)
    lowered = Sub(of_words, peaks)
    emitted = Pad(lowered, ROOM_FOR_EDGE, NEVER)
    firsts = Gather<axis = 1>(emitted, ZERO)
    shape = Shape(firsts)
    opening = Expand(AT_EDGE, shape)
    closing = Gather<axis = 1>(moves, EDGE)
"""
_VITERBI = """
    totals, pointers = Scan<num_scan_inputs = 2, scan_input_axes = [1, 1], body = forward (
        float[b, t] so_far, float[b, t] here, bool[b, 1] is_word) => (float[b, t] onward, int64[b, t] pointer) {
            so_far_3 = Unsqueeze(so_far, AXIS_2)
            ways = Add(so_far_3, moves)
            best_way = ReduceMax<axes = [1], keepdims = 0>(ways)
            came_from = ArgMax<axis = 1, keepdims = 0>(ways)
            reached = Add(best_way, here)
            onward = Where(is_word, reached, so_far)
            pointer = Where(is_word, came_from, TAGS)
    }>(opening, emitted, real_3)
    ended = Add(totals, closing)
    last = ArgMax<axis = 1>(ended)
    ignored, path_3 = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
        scan_output_axes = [1], body = back (
        int64[b, 1] tag, int64[b, t] to) => (int64[b, 1] earlier, int64[b, 1] own) {
            earlier = GatherElements<axis = 1>(to, tag)
            own = Identity(tag)
    }>(last, pointers)
    filled = Squeeze(path_3, AXIS_2)
    path = Where(real, filled, EDGE)
"""
_MARGINALS = """
    unused, alphas = Scan<num_scan_inputs = 2, scan_input_axes = [1, 1], scan_output_axes = [1], body = sum_up (
        float[b, t] before, float[b, t] word, bool[b, 1] counts) => (float[b, t] after, float[b, t] alpha) {
            before_3 = Unsqueeze(before, AXIS_2)
            arrivals = Add(before_3, moves)
            arrived = ReduceLogSumExp<axes = [1], keepdims = 0>(arrivals)
            alpha = Add(arrived, word)
            after = Where(counts, alpha, before)
    }>(opening, emitted, real_3)
    closings = Expand(closing, shape)
    spare, betas = Scan<num_scan_inputs = 2, scan_input_axes = [1, 1], scan_input_directions = [1, 1],
        scan_output_axes = [1], scan_output_directions = [1], body = sum_down (
        float[b, t] rest, float[b, t] next, bool[b, 1] goes) => (float[b, t] longer, float[b, t] beta) {
            beta = Identity(rest)
            ahead = Add(rest, next)
            ahead_3 = Unsqueeze(ahead, AXIS_1)
            departures = Add(ahead_3, moves)
            departed = ReduceLogSumExp<axes = [2], keepdims = 0>(departures)
            longer = Where(goes, departed, rest)
    }>(closings, emitted, real_3)
    odds_of_tags = Add(alphas, betas)
"""
_SPANS = """
    all_shares = Softmax<axis = 2>(odds_of_tags)
    shares_3 = GatherElements<axis = 2>(all_shares, path_3)
    own_shares = Squeeze(shares_3, AXIS_2)
    shares = Where(real, own_shares, ONE_F)

    padded = Pad(path, ONE_EACH_SIDE, EDGE)
    previous = Slice(padded, AXIS_0, LAST, AXIS_1)
    following = Slice(padded, AXIS_1, END, AXIS_1)
    open_kind = Gather(LEAVES_OPEN, previous)
    wanted_kind = Gather(GOES_ON_WITH, following)
    is_joined = Equal(open_kind, wanted_kind)
    is_gap = Not(is_joined)
    gap_before = Slice(is_gap, AXIS_0, LAST, AXIS_1)
    gap_after = Slice(is_gap, AXIS_1, END, AXIS_1)
    is_inside = Gather(IS_INSIDE, path)
    begins = And(is_inside, gap_before)
    ends = And(is_inside, gap_after)
    first_cells = NonZero(begins)
    last_cells = NonZero(ends)
    rows = Gather(first_cells, ZERO)
    first_words = Gather(first_cells, ONE)
    last_words = Gather(last_cells, ONE)

    sizes = Shape(path)
    width = Gather(sizes, ONE)
    words = Range(ZERO, width, ONE)
    starts = Unsqueeze(first_words, AXIS_1)
    lasts = Unsqueeze(last_words, AXIS_1)
    short_of = Sub(starts, words)
    beyond = Sub(words, lasts)
    distances = Max(short_of, beyond)
    is_member = LessOrEqual(distances, ZERO)
    members = Cast<to = 1>(is_member)
    lengths = ReduceSum(members, AXIS_1)
    averaging = Div(members, lengths)
    shares_by_span = Gather(shares, rows)
"""
_MEAN_SHARES = """
    share_parts = Mul(shares_by_span, averaging)
    scores = ReduceSum<keepdims = 0>(share_parts, AXIS_1)
"""
_CALIBRATED = """
    is_near = LessOrEqual(distances, ONE)
    near_shares = Where(is_near, shares_by_span, ONE_F)
    least = ReduceMin<axes = [1], keepdims = 0>(near_shares)
    bounded = Clip(least, NEARLY_0, NEARLY_1)
    against = Sub(ONE_F, bounded)
    ratio = Div(bounded, against)
    log_odds = Log(ratio)
    of_path = GatherElements<axis = 2>(emitted, path_3)
    of_any = ReduceMean<axes = [2]>(lowered)
    leads_3 = Sub(of_path, of_any)
    own_leads = Squeeze(leads_3, AXIS_2)
    leads = Where(real, own_leads, ZERO_F)
    leads_by_span = Gather(leads, rows)
    lead_parts = Mul(leads_by_span, averaging)
    mean_leads = ReduceSum<keepdims = 0>(lead_parts, AXIS_1)

    usual = Gather(USUAL_LEADS, path)
    lacking = Sub(usual, leads)
    shortfalls = ReduceSum<keepdims = 0>(lacking, AXIS_1)
    ones = Cast<to = 1>(real)
    word_counts = ReduceSum<keepdims = 0>(ones, AXIS_1)
    divisors = Max(word_counts, ONE_F)
    mean_shortfalls = Div(shortfalls, divisors)
    excess = Sub(mean_shortfalls, FAMILIAR)
    strangeness = Relu(excess)
    strangeness_by_span = Gather(strangeness, rows)

    for_odds = Mul(log_odds, ODDS_WEIGHT)
    for_leads = Mul(mean_leads, LEAD_WEIGHT)
    for_strangeness = Mul(strangeness_by_span, STRANGENESS_WEIGHT)
    span_odds = Sum(for_odds, for_leads, for_strangeness, BIAS)
    scores = Sigmoid(span_odds)
"""
_KEPT = """
    is_kept = GreaterOrEqual(scores, MIN_SCORE)
    span_scores = Compress<axis = 0>(scores, is_kept)
    cells = Transpose(first_cells)
    first_tags = GatherND(path, cells)
    kinds = Gather(KINDS, first_tags)
    kinds_2 = Unsqueeze(kinds, AXIS_1)
    stops = Add(lasts, ONE)
    table = Concat<axis = 1>(cells, stops, kinds_2)
    spans = Compress<axis = 0>(table, is_kept)

    marks = Cast<to = 7>(begins)
    flat_marks = Reshape(marks, LAST)
    flat_numbers = CumSum(flat_marks, ZERO)
    numbers = Reshape(flat_numbers, sizes)
    is_dropped = Not(is_kept)
    drops = Concat<axis = 0>(NO_DROP, is_dropped)
    follows_drop = Gather(drops, numbers)
    is_taken_out = And(follows_drop, is_inside)
    taken_out = Cast<to = 7>(is_taken_out)
    taken_out_padded = Pad(taken_out, ONE_EACH_SIDE)
    shifted = Slice(taken_out_padded, AXIS_0, BEFORE_LAST, AXIS_1)
    after_drop = Cast<to = 9>(shifted)
    respelled = Gather(AFTER_A_GAP, path)
    spelled = Where(after_drop, respelled, path)
    kept_tags = Where(is_taken_out, OUTSIDE, spelled)
    tags = Where(real, kept_tags, NONE)
"""


def tagged_spans(
    labels: Sequence[str], scheme: Scheme, *, crf: bool, calibration: Mapping[str, Any] | None, min_score: float
) -> AnswerGraph:
    """Viterbi's algorithm over each sentence's words, then its spans and their scores."""
    edge, parts = len(labels), [*map(scheme.parts, labels), (OUTSIDE, "")]
    span_labels = sorted({kind for role, kind in parts if role != OUTSIDE})
    kinds = np.array([span_labels.index(kind) if role != OUTSIDE else -1 for role, kind in parts])
    roles, tags, never = np.array([role for role, _ in parts]), np.arange(edge + 1), 1000 * FORBIDDEN
    # In IOB1, B only sets a span apart from the one before it.
    inner = {kind: tag for tag, (role, kind) in enumerate(parts) if role == "I" and scheme.name == "IOB1"}
    constants: dict[str, Any] = _COMMON | {
        **{"EDGE": edge, "TAGS": tags, "NEVER": never, "AT_EDGE": np.where(tags == edge, 0, never)},
        **{"ROOM_FOR_EDGE": [0, 0, 0, 0, 0, 1], "ONE_EACH_SIDE": [0, 1, 0, 1], "BEFORE_LAST": [-2], "NO_DROP": [False]},
        **{"KINDS": kinds, "IS_INSIDE": roles != OUTSIDE, "MIN_SCORE": float(min_score)},
        "WORD_START": WORD_START,
        "PENALTIES": penalties(scheme.allowed(labels)),
        "LEAVES_OPEN": np.where(np.isin(roles, ["B", "I"]), kinds, -1),
        "GOES_ON_WITH": np.where(np.isin(roles, ["I", "E"]), kinds, -2),
        "AFTER_A_GAP": [inner.get(kind, tag) for tag, (_, kind) in enumerate(parts)],
        "OUTSIDE": labels.index(OUTSIDE) if OUTSIDE in labels else -1,
    }
    if calibration:
        constants |= dict(zip(("ODDS_WEIGHT", "LEAD_WEIGHT", "BIAS"), calibration["fit"], strict=True))
        usual = calibration.get("leads") or {"outside": 0.0, "inside": 0.0, "spread": np.inf}
        constants |= {
            "USUAL_LEADS": [*(usual["outside" if label == OUTSIDE else "inside"] for label in labels), 0.0],
            **{"FAMILIAR": FAMILIAR * usual["spread"], "STRANGENESS_WEIGHT": -DOUBT / usual["spread"]},
            **{"NEARLY_0": 1e-7, "NEARLY_1": 1 - 1e-7},
        }
    moves = "moves = Add(transitions, PENALTIES)" if crf else "moves = Identity(PENALTIES)"
    shares = _MARGINALS if crf else "odds_of_tags = Identity(emitted)"
    nodes = "\n".join([moves, _WORDS, _VITERBI, shares, _SPANS, _CALIBRATED if calibration else _MEAN_SHARES, _KEPT])
    outputs = {"tags": "int64[batch, words]", "spans": "int64[?, 4]", "span_scores": "float[?]"}
    return AnswerGraph(nodes, constants, outputs, by_word=True, facts={"span_labels": span_labels})
