"""The request forms that `/reward` takes. A new one is a module and a place in FORMS."""

from typing import Any

from reward_server.server.errors import RequestError
from reward_server.server.forms import batch, nemo_gym, openrlhf, reward_api, slime
from reward_server.server.forms.form import Form

FORMS: tuple[Form, ...] = (batch.FORM, reward_api.FORM, openrlhf.FORM, nemo_gym.FORM, slime.FORM)


def form_of(body: Any) -> Form:
    """Raises RequestError if it is of none."""
    for form in FORMS:
        if isinstance(body, dict) and any(body.keys() >= keys for keys in form.marks):
            return form
    raise RequestError(
        422,
        "unknown_form",
        "The body must be an object with `rollouts` (the batch form), `response_str` (verl forks), "
        "`query` (OpenRLHF), `responses_create_params` (NeMo Gym), "
        "or `response` and `label` (slime). /docs has an example of each.",
    )
