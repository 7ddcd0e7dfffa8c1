"""How chat templates mark turns and tools' results in flat text, as tables of patterns."""

from typing import NamedTuple

_ROLE = "([A-Za-z_]{2,20})"
# Headers that hold a special token, and their template. The group is the role.
# A fixed first character keeps the search fast.
HEADERS = {
    rf"<\|im_start\|>{_ROLE}(?:\n|<\|im_sep\|>|\Z)": "ChatML",  # Qwen, Olmo, Hermes, LFM, Phi-4
    rf"<\|start_header_id\|>{_ROLE}<\|end_header_id\|>": "Llama 3",
    rf"<\|start_of_role\|>{_ROLE}<\|end_of_role\|>": "Granite",
    r"<\|im_(user|system|assistant)\|>[^<]{0,64}+<\|im_middle\|>(?:## Return of [^\s\\]*+)?": "Kimi K2",
    rf'<\|open\|>message role="{_ROLE}"[^<]{{0,200}}+<\|sep\|>': "Kimi K3",
    rf"<start_of_turn>{_ROLE}\n": "Gemma 3",
    rf"<\|turn>{_ROLE}\n": "Gemma 4",
    rf"<seed:bos>{_ROLE}\n": "Seed",
    rf"<beginning_of_sentence>{_ROLE} name=\w++\n": "MiniMax M1",
    rf"\]~b\]{_ROLE}\n": "MiniMax M2",
    r"<\|(user|assistant|observation|tool|tool_result)\|>": "GLM, Phi-3",
    r"<｜(?:hy_)?(User|Assistant)(?::opensource)?｜>": "DeepSeek, Hunyuan",
    r"<\|start\|>(assistant)": "gpt-oss, Muse",
    r"<\|start\|>([\w.-]{1,80}+)[^<]{0,80}+(?:<\|channel\|>\w++)?<\|message\|>": "gpt-oss, Muse",
    rf"<\|begin\|>{_ROLE}(?=<)": "Solar",
    r"<\|begin_(user|assistant|tool_result)\|>": "Apriel",
    r"<\|(user|assistant)_start\|>": "Apertus",
    r"<\|message_(user|model|tool)\|>": "Inkling",
    r"<\|(USER|CHATBOT|SYSTEM)_TOKEN\|>": "Cohere",
    rf"<SPECIAL_11>{_ROLE}\n": "Nemotron Nano 2",
    r"<role>(HUMAN|ASSISTANT|OBSERVATION)</role>": "Ling",
    r"<\|message_sep\|>\s{0,4}+([a-z ]{2,20})<\|role_sep\|>": "GigaChat",
    r"<(?:(?<=</tool_response>\n<)|(?<=</user>\n<)|(?<=</assistant>\n<))(assistant|user)>": "Laguna",
    r"</s> ?\[(INST)\]": "Mistral",
    r"\[(/INST)\]": "Mistral",
}
POLICY_ROLES = ("assistant", "model", "ai", "chatbot", "function call", "/inst")
USER_ROLES = ("user", "human", "inst")

CALL_TAGS = {
    **{
        f"<{tag}>": f"</{tag}>"
        for tag in ("tool_call", "minimax:tool_call", "seed:tool_call", "function_calls", "search")
    },
    "<｜DSML｜function_calls>": "</｜DSML｜function_calls>",
    "<｜tool▁call▁begin｜>": "<｜tool▁call▁end｜>",
    "<|tool_call_begin|>": "<|tool_call_end|>",
}
# Of these calls only the place is known, and not how they write their arguments.
OPAQUE_CALL_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("tool_calls", "tool_call:opensource", "atem:function_calls")},
    **{f"<｜DSML｜{tag}>": f"</｜DSML｜{tag}>" for tag in ("tool_calls", " calls")},  # DeepSeek V4
    "<|tool_call>": "<tool_call|>",  # Gemma 4
    "<|tool_call_start|>": "<|tool_call_end|>",  # LFM
    "<|open|>tools": "<|close|>tools",  # Kimi K3
    "<function name=": "</function>",  # MiniCPM
    "<function=": "</function>",  # Functionary
}
# Code is a call only where something runs it.
CODE_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("code", "python")},
    **{f"```{language}": "```" for language in ("py", "bash", "sh")},
    "<|python_tag|>": "<|eom_id|>",  # Llama 3
}
# How a call with no closing tag starts. It runs to the end of its line, or of the JSON that is spread over the next.
UNTAGGED_CALLS = (
    r'\{\s*+(?:"type":\s*+"function",\s*+)?"(?:tool_)?name":\s*+"[^"\n]*+",\s*+"(?:parameters|arguments)"',  # Llama 3
    r"\[TOOL_CALLS\]",  # Mistral
    r"to=(?:functions\.|browser\.|container\.|python\b)",  # gpt-oss
    r"Action(?<![^\n]Action)(?: Input| \d++)?:(?! ?[Ff]in)",  # ReAct
    # A stop string or a length limit takes a closing tag, and a turn's ends lose their control tokens.
    r"<tool_call>\s*+\{|<\|tool_call_argument_begin\|>|<｜tool▁sep｜>",
)
CALL_END = r"(?i:calls?(?::opensource)?\|?>|end[|｜]>|</search>|</code>|</python>)"

_BARE_POLICY_HEADER = r"(?:(?<![ \t])assistant\n|\n(?:model|ai)\n|\Z)"
# A tool's turn once the special tokens are gone, as verl and TRL decode it. Any answer can hold these plain words, so
# they count only right after a call. The groups are the end of the call, the role and the text.
_BARE_ROLE = r"(?<=call>\n)user|tool|ipython|environment|observation"
BARE_TURNS = (
    r"(>)\n(user|tool|tool_response)\n(<tool_response>.*?)"
    r"(?:(?<=</tool_response>)\s*+(?!(?:tool\n)?<tool_response>)(?:assistant)?|\Z)",
    rf"([>}}\])])\n?({_BARE_ROLE})\n(.*?){_BARE_POLICY_HEADER}",
    r"([>}])([\w.-]{0,64}+)## Return of [^\s\\]*+(.*?)(?:(?<![ \t|])assistant|\Z)",  # Kimi K2
    r"(Action(?<![^\n]Action)(?: Input| \d++)?:[^\n]*+)\n(Observation)(?: \d++)?:"  # ReAct
    r"(.*?)(?:\n(?=Thought|Action|Final Answer)|\Z)",
)
# Each of those has one of these.
_BARE_ROLES = ("user\n", "tool\n", "tool_response\n", "ipython\n", "environment\n", "observation\n")
BARE_WORDS = (*_BARE_ROLES, "bservation", "## Return of")
# And one of these, which are three times as quick to look for.
BARE_CUES = (
    "\n(?<=[a-z]\n)(?:" + "|".join(f"(?<={word})" for word in _BARE_ROLES) + ")",
    "\nObservation",
    "## Return of",
)
# gpt-oss once its special tokens are gone. No space follows the name of a channel, which tells it from prose.
BARE_ANALYSIS = r"(?-i:analysis(?=[A-Za-z0-9\"*#$\\]|[^\x00-\u2fff]))"
BARE_CHANNELS_START = (
    rf"\s*+(?:{BARE_ANALYSIS}|final[A-Z0-9*#$\\]|(?:analysis|commentary)? ?to=(?:functions|browser|container|python))"
)
_CHANNELS_TOOL = r"functions\.[\w.-]{1,80}+|browser\.\w{1,20}+|container\.\w{1,20}+|python"
BARE_CHANNELS = (
    (
        rf"({_CHANNELS_TOOL}) to=assistant(?:commentary|analysis)?",
        r"<|call|><|start|>\1 to=assistant<|message|>",
    ),
    (r"(?:\A|assistant)(?=(?:analysis|commentary)? to=(?!assistant))", "<|end|><|start|>assistant"),
    (r"(?:\A|assistant)(analysis|commentary|final)(?! to=)", r"<|end|><|start|>assistant<|channel|>\1<|message|>"),
)


class ResultTags(NamedTuple):
    """Tags around a tool's result. One that any answer might hold counts only right `after` this pattern."""

    closing: str
    after: str = ""


RESULT_TAGS = {
    "<tool_response>": ResultTags("</tool_response>"),
    "<tool_result>": ResultTags("</tool_result>"),
    "<TOOL_RESPONSE>": ResultTags("</TOOL_RESPONSE>"),
    "<|tool_response>": ResultTags("<tool_response|>"),
    "<|tool_response_start|>": ResultTags("<|tool_response_end|>"),
    "<｜tool▁output▁begin｜>": ResultTags("<｜tool▁output▁end｜>"),
    "[TOOL_RESULTS]": ResultTags("[/TOOL_RESULTS]"),
    "<function_results>": ResultTags("</function_results>", "calls>"),  # DeepSeek V3.2
    "<information>": ResultTags("</information>", "</search>"),  # Search-R1
    "<result>": ResultTags("</result>", "</search>|</python>"),  # ReSearch
    "<interpreter>": ResultTags("</interpreter>", "</code>"),  # ReTool
    "```output": ResultTags("```", "```"),  # Qwen2.5-Math
    "<tool_responses:opensource>": ResultTags("</tool_responses:opensource>"),  # Hunyuan
    # Search-R1's reply to a turn with no action names the answer tags.
    "My previous action is invalid. If I want to search": ResultTags("</answer>. Let me try again."),
}
