"""A round's second step: aggregate what came back, learn from it, and move the clock."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from fedreplay.fleet.attacks import TAMPERING, tamper
from fedreplay.fleet.hardware import Array
from fedreplay.fleet.population import FREE_RIDE, HONEST
from fedreplay.learning.local import Update
from fedreplay.learning.weights import Weights
from fedreplay.randomness import generator
from fedreplay.rounds.aggregating import aggregate, private_updates
from fedreplay.rounds.edge import EdgeState
from fedreplay.rounds.planning import Plan
from fedreplay.rounds.selector_metrics import selector_metrics
from fedreplay.selection.protocol import RoundOutcome
from fedreplay.selection.reward import reward

log = logging.getLogger(__name__)

Metrics = dict[str, float]


def finish_round(
    state: EdgeState,
    plan: Plan,
    trained: Sequence[Update] = (),
    validate: Callable[[Weights], float] | None = None,
) -> Metrics:
    """Move `state` to the next round. The order of `trained` does not matter."""
    fleet, picked, work = state.fleet, plan.picked, plan.work
    delivered, updates = _collect(state, plan, trained)
    enough = len(updates) >= state.abilities.fewest_updates
    if updates and enough:
        state.weights = aggregate(state, updates, picked[delivered])
    elif updates:
        _say_skipped(state, len(updates))

    start = time.perf_counter()
    abnormal = state.trust.update(picked, fleet.use(picked)) if state.trust else None
    trust, judged = state.trust_scores(), time.perf_counter()
    effort = (work.seconds / fleet.limits.deadline, work.costs / fleet.limits.max_cost)
    rewards = reward(trust[picked] * delivered, *effort, state.settings.reward)
    if len(picked):
        outcome = _outcome(state, plan, delivered, updates, rewards, validate)
        with state.selecting("observe"):
            state.selector.observe(outcome)

    honest = fleet.roles == HONEST
    metrics: Metrics = {
        "clients_picked": len(picked),
        "clients_finished": _count(delivered),
        "selection_seconds": plan.selection_seconds + time.perf_counter() - judged,
    }
    if trained:
        metrics["train_loss"] = sum(u.loss * u.samples for u in updates) / sum(
            u.samples for u in updates
        )
    if state.weights and state.abilities.fewest_updates > 1:
        metrics["round_skipped"] = float(not enough)
    if state.settings.fleet.limited:
        # One yardstick for all methods: the same reward, with true honesty in place of trust.
        scored = reward(honest[picked] & delivered, *effort, state.settings.reward)
        metrics |= {"reward": scored.sum(), "own_reward": rewards.sum()}
    if state.settings.attack.share:
        metrics["misbehaving_picked"] = len(picked) - _count(honest[picked])
    if abnormal is not None:
        metrics |= {"trust_seconds": judged - start, **_detection(trust, honest, picked, abnormal)}
    metrics |= selector_metrics(state)
    state.picks[picked] += 1
    return metrics | _pay(state, plan)


def _collect(state: EdgeState, plan: Plan, trained: Sequence[Update]) -> tuple[Array, list[Update]]:
    """Which picked clients delivered, and their updates as the server gets them."""
    if not state.weights:
        return plan.work.on_time, []
    population, settings = state.fleet.population, state.settings
    by_client = {update.client: update for update in trained}
    clients, roles = population.clients[plan.picked], state.fleet.roles[plan.picked]
    delivered = plan.work.on_time & ((roles == FREE_RIDE) | np.isin(clients, list(by_client)))
    updates = []
    for client, role in zip(clients[delivered].tolist(), roles[delivered].tolist(), strict=True):
        update = by_client.get(client) or Update(client, state.weights, len(state.shards[client]))
        if role in TAMPERING:
            rng = generator(settings.seed, "attack", state.round, client)
            update = tamper(
                update, state.weights, state.parameter_names, role, settings.attack, rng
            )
        updates.append(update)
    return delivered, updates


def _say_skipped(state: EdgeState, count: int) -> None:
    if not state.has_skipped:
        log.warning(
            "aggregator %s needs %d updates and got %d in round %d. Such rounds leave the model as "
            "it is, and count in the metric round_skipped; raise clients_per_round to have fewer",
            type(state.aggregator).__name__,
            state.abilities.fewest_updates,
            count,
            state.round,
        )
    state.has_skipped = True


def _outcome(
    state: EdgeState,
    plan: Plan,
    delivered: Array,
    updates: list[Update],
    rewards: Array,
    validate: Callable[[Weights], float] | None,
) -> RoundOutcome:
    """It shares nothing with the round, so the selector may change or keep any of it."""
    finished, abilities = plan.picked[delivered], state.abilities
    losses = np.zeros((2, len(finished)))
    if updates:
        losses[:] = [[u.loss for u in updates], [u.squared_loss for u in updates]]
    accuracy = validate(state.weights) if validate and abilities.wants_validation else None
    return RoundOutcome(
        round=state.round,
        picked=plan.picked.copy(),
        finished=finished,
        losses=losses[0],
        squared_losses=losses[1],
        durations=plan.work.seconds[delivered],
        updates=private_updates(updates, finished) if abilities.wants_updates else None,
        validation_accuracy=accuracy,
        rewards=rewards.copy(),
    )


def _detection(trust: Array, honest: Array, picked: Array, abnormal: Array) -> Metrics:
    metrics: Metrics = {
        "tasks_flagged": _count(abnormal),
        "tasks_flagged_rightly": _count(abnormal & ~honest[picked]),
    }
    for name, members in (("trust_honest", honest), ("trust_misbehaving", ~honest)):
        if count := _count(members):
            metrics[name] = trust[members].sum() / count
    return metrics


def _pay(state: EdgeState, plan: Plan) -> Metrics:
    """Charge the round's tasks and polls to the batteries and the clock."""
    fleet = state.fleet
    spent = np.zeros(fleet.size)
    spent[plan.picked] = plan.work.costs
    # The server stops waiting at the deadline.
    seconds = plan.work.seconds.max(initial=0) if plan.work.on_time.all() else fleet.limits.deadline
    models_sent = 2 * len(plan.picked)
    for ids in plan.polls:
        waits, costs = fleet.polling(ids)
        spent[ids] += costs
        seconds, models_sent = seconds + waits.max(initial=0), models_sent + len(ids)
    fleet.advance(spent)
    return {
        "simulated_seconds": seconds,
        "simulated_joules": spent.sum(),
        "simulated_bytes": models_sent * fleet.workload.model_bytes,
    }


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
