"""Every Prometheus series. Label values come from closed sets, never from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

_SECONDS = (0.01, 0.05, 0.25, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800, 3600)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.rollouts = self._counter("rollouts", "Rollouts answered.", "lane", "profile", "status")
        self.batches = self._counter("batches", "Requests answered with rewards.", "lane", "status")
        self.batch_seconds = self._histogram("batch_seconds", "Time to score a request.", "lane")
        self.rejected = self._counter("requests_rejected", "Reward requests answered with an error.", "code")
        self.answers = self._counter("answers", "Scored and gated training rollouts.", "lane", "task", "format")
        self.terms = self._counter("terms", "Sums of each term over reward_answers_total.", "lane", "task", "term")
        self.groups = self._counter("groups", "Groups, by whether all their rewards are equal.", "lane", "flat")
        self.calls = self._counter("judge_calls", "HTTP calls to the judge.", "outcome")
        self.call_seconds = self._histogram("judge_call_seconds", "Time of a judge call that gave a completion.")
        self.tokens = self._counter("judge_tokens", "Tokens billed. cached_input is a part of input.", "kind")
        self.spend = self._counter("judge_spend", "Tokens at the JUDGE_PRICE_* settings.")
        self.cache = self._counter("judge_cache", "Verdict lookups.", "result")
        self.concurrency = self._gauge("judge_concurrency", "Judge calls allowed, active and queued.", "kind")
        self.out_of_funds = self._gauge("judge_out_of_funds", "1 while the judge's account is empty.")
        self.balance = self._gauge("judge_balance", "The judge's balance at the last poll.", "currency")
        self.alerts = self._gauge("alert_active", "1 while an alert of the server's own is firing.", "alert")
        self.journal_dropped = self._counter("journal_dropped", "Rollouts that the journal could not keep.")
        for result in ("hit", "miss", "shared", "error"):
            self.cache.labels(result)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"reward_{name}", about, labels, registry=self._registry)

    def _gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(f"reward_{name}", about, labels, registry=self._registry)

    def _histogram(self, name: str, about: str, *labels: str) -> Histogram:
        return Histogram(f"reward_{name}", about, labels, registry=self._registry, buckets=_SECONDS)
