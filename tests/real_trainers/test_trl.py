import threading

from transformers import TrainerCallback

from examples import trl_grpo
from tests.support.fake_judge import OUT_OF_FUNDS
from tests.support.processes import Server, until


def test_grpo_learns_from_the_rewards_and_pauses_while_the_judge_is_out_of_funds(judge, monkeypatch):
    steps, steps_in_outage = [], []

    def top_up_after_some_probes():
        until(lambda: judge.states_of("judge_out_of_funds"), seconds=120)
        steps_in_outage.append(steps[-1])
        calls = len(judge.calls)
        # Long enough for a step that did not wait to have ended.
        until(lambda: len(judge.calls) >= calls + 30, seconds=120)
        steps_in_outage.append(steps[-1])
        judge.script = lambda call: None

    top_up = threading.Thread(target=top_up_after_some_probes)

    class EmptyTheAccount(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            steps.append(state.global_step)
            if state.global_step == 3:
                judge.script = lambda call: OUT_OF_FUNDS
                top_up.start()

    with Server(judge, JUDGE_PROBE_INTERVAL=0.5) as server:
        monkeypatch.setenv("REWARD_SERVER_URL", server.url)
        before, after = trl_grpo.train(15, [EmptyTheAccount()])
        top_up.join()
        assert server.metric("reward_rollouts_total", status="zeroed") == 0
    print(f"Mean reward: {before:.3f} before, {after:.3f} after. Paused after step {steps_in_outage[0]}.")
    assert steps_in_outage[0] == steps_in_outage[1] < steps[-1] == 15
    assert judge.states_of("judge_out_of_funds") == ["firing", "resolved"]
    assert after > before
