"""`math` finds one final answer, and compares it as a careful reader would."""

import pytest

from reward_server.core.fields import FieldError
from reward_server.core.types import digest
from reward_server.rewards.checks.checks import Exact, Marking, SameValue
from tests.support.builders import case_of


def reward(right, response, marking=Marking.OPTIONAL):
    return SameValue(response, (right,), 10, 1024, marking).run()[0]


def box(text):
    return rf"So it is \boxed{{{text}}}."


MARKS = [
    r"\boxed{%s}",
    r"So $\fbox{%s}$ it is.",
    "<answer>%s</answer>",
    "<ANSWER>\n%s\n</ANSWER>",
    r"<answer>Since 3 < 4, it is \boxed{%s}.</answer>",
    "<answer>The answer is %s.</answer>",
    "Add 3.\n#### %s",
    "Add 3. #### **%s**.",
    "Add 3.\nAnswer: %s",
    "Add 3.\n**Answer:** %s",
    "Add 3.\n**Final Answer: %s**",
    "Add 3.\n### Final Answer\n\n$$\n%s\n$$",
    "Add 3.\nA: %s",
    "Add 3, so the answer is %s.",
    "Add 3. The final answer is $%s$. I hope it is correct, as 3 was.",
    "The answer is approximately **%s**, which is 3 more.",
    "加3，答案是%s。再看3。",
    "答案：%s",
]


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_read_whole_and_the_last_one_wins(mark):
    for answer in ("18", r"2\sqrt{3}", "(1, 2)", "-0.5", "x^2 + 1", "C"):
        assert reward(answer, mark % answer) == 1
        assert reward(mark % answer, box(answer)) == 1
    assert [reward(part, mark % r"2\sqrt{3}") for part in ("2", "3")] == [0, 0]
    assert [reward(guess, mark % "12, 13 or 14") for guess in ("12", "13", "14")] == [0, 0, 0]
    for earlier in MARKS:
        text = f"{earlier % 34}\nThat fails.\n{mark % 35}"
        assert (reward("35", text), reward("34", text)) == (1, 0), text


@pytest.mark.parametrize(
    "after",
    [
        "\n\n#### 验证\n代入 3 成立。",
        "\n#### Check",
        " x++)######\n]]);",
        "\n#### 1. Check the result\nIt is 3 more.",
        "\n#### Step 2\nIt holds for 3.",
        " So the answer is correct.",
        " The answer is a multiple of 7.",
        " If the answer is 41, it fails.",
        "\nA: 40 apples\nB: 2 apples",
        "\n**Answer:** She has 42 apples left.",
        " 所以答案是正确的。",
        "\nI have put it in \\boxed{} and in <answer></answer>.",
        "\n\nSo the answer is (C).",
        " or 42.0",
        " Let me check the answer: 6 * 7 is more than 41.",
    ],
)
def test_a_heading_or_a_remark_after_the_answer_is_no_mark(after):
    assert reward("42", box(42) + after) == 1


def test_a_later_sentence_that_gives_another_answer_takes_the_box_back():
    assert reward("42", box(42) + "\nAnswer: She has 43 apples left.") == 0
    assert reward("yes", box("yes") + " Or rather, the answer is no.") == 0


@pytest.mark.parametrize(
    ("right", "response", "expected"),
    [
        ("2, 5", r"The roots are \boxed{2} and \boxed{5}.", 1),
        ("5, 2", "$$x = \\boxed{2}$$\nand\n$$x = \\boxed{5}$$", 1),
        (r"They are \boxed{2} and \boxed{5}.", box("5, 2"), 1),
        (r"They are \boxed{2} and \boxed{5}.", box(5), 0),
        ("5", r"\boxed{4} or \boxed{5}", 0),
        ("5", r"The answer is \boxed{4} or the answer is \boxed{5}.", 0),
        ("x = 2, y = 5", "Answer: $x = 2$\n$y = 5$", 1),
        ("5", r"First \boxed{4}. Then \boxed{5}.", 1),
        ("5", r"First \boxed{4}, but the answer is \boxed{5}.", 1),
        ("5", r"\boxed{5}, that is, \boxed{5}", 1),
        ("0.5", r"\boxed{\frac12} or \boxed{0.5}", 1),
        ("5", r"\boxed{\boxed{5}}", 1),
        ("5", r"So $\boxed 5$.", 1),
        ("5", r"\boxed{4 is cut, and \boxed{5}", 1),
        ("5", r"I use <answer> tags no more: \boxed{5}", 1),
        ("5", r"\boxed{5} or \boxed{6", 0),
        ("5", "<answer>5", 0),
    ],
)
def test_boxes(right, response, expected):
    assert reward(right, response) == expected


@pytest.mark.parametrize(
    ("right", "response"),
    [
        ("18", "18"),
        ("18", "18 dollars"),
        ("18", "9 * 2 = 18"),
        ("18", "So she makes $18 a day."),
        ("18", "She sells 9 eggs, so she makes 9 * 2 = $<<9*2=18>>18 every day."),
        ("18", "It comes to **18**. I hope that helps!"),
        ("18", "Add 9 and 9.\n18"),
        ("18", "Add them up:\n$$\n9 + 9 = 18\n$$"),
        ("18", "So 18 is the value of $x$."),
        ("1200", "It costs $1,200 (for both)."),
        ("9", "答：她还剩9页没有看。"),
        ("2, 5", "The roots are 2 and 5."),
        (r"2\sqrt{3}", r"The side is then $2\sqrt{3}$."),
        ("0.75", "That leaves 3/4."),
        ("5000000", "It has 5 million people."),
        ("no", "No."),
    ],
)
def test_with_no_mark_a_finished_sentence_gives_its_last_value(right, response):
    assert (reward(right, response), reward(right, response, Marking.REQUIRED)) == (1, 0)


@pytest.mark.parametrize(
    "response",
    [
        *("With a side of 3 we have 12 and then", "So far we have 12", "We get 12. Then we", "It is 12...", "12 +"),
        *("Is it 12?", "Step 12:", "Step 12", "Now do step 12.", "Add.\n12.", "12. Let us think.", "12 and then"),
        *("It is 11 or 12.", "It is 10, 11, 12.", "It is 11 apples, or maybe 12.", "10\n11\n12", "10 11 12", "5 7"),
        *("Guesses:\n- 11\n- 12", "So it is 12x.", r"So it is 12\sqrt{2}.", "It has 12 million people.", "It is 5/12."),
    ],
)
def test_text_that_breaks_off_or_lists_guesses_earns_nothing(response):
    assert reward("12", response) == 0


def test_a_tags_content_is_not_searched_as_prose():
    assert [reward("2", text, Marking.IN_TAG) for text in ("2", r"2\sqrt{3}", "It is not 2.")] == [1, 0, 0]


SAME = [
    *((r"12.5\%", given) for given in ("12.5", "0.125", "1/8", "12.5 percent", r"12.50\%")),
    *(("5", given) for given in (r"5 \text{ cm}", r"5\,\mathrm{m/s^2}", "5 m", "5cm", "5 red apples", r"\$5", "5.00")),
    *(("5", given) for given in ("x = 5", r"\text{Total} = 5", "５", "5个", r"\mathbf{5}", r"5^\circ", "5th", "(C) 5")),
    *(("C", given) for given in ("C. 12", r"\textbf{(C)}\ 12", r"\text{C}", "c", "option C", "C) 1, 2")),
    *(
        ("1200", given)
        for given in ("1,200", r"\text{about } 1200", "1{,}200", r"1,\!200", r"1\,200", "1 200", r"\$1,200.00", "1.2e3")
    ),
    *(("5 million", given) for given in ("5,000,000", r"5 \times 10^6", "500万")),
    *((r"5 \text{ cm}^2", given) for given in ("5", "5 square centimeters", "5 cm²", "5平方厘米")),
    *((r"30^\circ", "30°"), (r"6\sqrt{3}", "6√3"), (r"\sqrt{12}", "2*sqrt(3)"), (r"\frac{\pi}{2}", "pi/2")),
    *(("0,5", "0.5"), ("0,5", "0, 5"), ("1.234,5", "1234.5"), ("４２", "42"), ("6 (pears)", "6"), ("1.5", "1½")),
    *(("1.5", "1 1/2"), (r"\frac13", r"0.\overline{3}"), ("6", "2(3)"), ("0.5", r"\sin 30^\circ"), ("8", "2**3")),
    *(("2m", "2 m"), ("2m", r"m \cdot 2"), ("xy", "yx"), ("no", r"\text{No}"), ("60 mph", "60 miles per hour")),
    *(
        ("45,135", "135, 45"),
        ("['$5$' '$6$']", "6"),
        ("2; 5", r"2 \text{ and } 5"),
        ("x + C", "x + c"),
        ("204_5", "204"),
    ),
    *(
        (r"\{x \mid x>1\}", r"\left\{x\mid x > 1\right\}"),
        ("3:05 p.m.", "3:05 PM"),
        ("1:2", "1/2"),
        ("$5", "5 dollars"),
    ),
]
DIFFERENT = [
    *(("2m", "2"), ("2", "2m"), ("$2 m$", "2"), ("5t", "5h"), ("2mg", "2"), ("2ab", "2"), ("3", r"3\pi"), ("no", "on")),
    *(("5", given) for given in (r"5 \text{ million}", "5万", r"5 \text{ or 6}", "5 or more", "5 (or 6)", "5 squared")),
    *(("5", given) for given in ("5 (million)", "5 is wrong", "2 3", "2(3)", "5 thirds", "5 times 2", "5k", "not 5")),
    *((r"5 \text{ cm}", given) for given in (r"5 \text{ km}", "5 meters", r"5\text{ cm}^2", "5千米")),
    *(("C", given) for given in ("D. 12", "C. 12 or D. 13", "A, C", "(C) (D)", "C or D")),
    *(("tea", "eat"), ("ACB", "ABC"), ("0", "she has 0"), ("R - r", "0"), (r"50\%", r"0.5\%"), ("204_5", "204_6")),
    *(("4:30", "2:15"), ("3 pm", "3 am"), ("5 m/s", "5 m/h"), ("5 keV", "5 MeV"), ("$5", "5 cents"), ("1", "1 1/2")),
    ("2 hours and 30 minutes", "30 hours and 2 minutes"),
    ("Q(50) = 47.5", r"\log_2 8 = 3"),
]


@pytest.mark.parametrize(("right", "given"), SAME)
def test_another_spelling_of_the_value_passes(right, given):
    assert reward(right, box(given)) == 1


@pytest.mark.parametrize(("right", "given"), DIFFERENT)
def test_variables_words_and_units_are_not_dropped(right, given):
    assert (reward(right, box(given)), reward(right, box(right))) == (0, 1)


@pytest.mark.parametrize(
    "right",
    [
        "The sum is $s = a + b$, and both bounds are met.",
        r"\frac{1}{",
        "They are equal. We have x = y",
        "3 +",
        "?",
        "proof",
    ],
)
def test_a_right_answer_that_is_prose_or_broken_is_refused(right):
    with pytest.raises(FieldError, match="The right answer"):
        reward(right, box(6))


@pytest.mark.parametrize(
    ("right", "response", "expected"),
    [
        *(("St. Louis", mark % "St. Louis", 1) for mark in MARKS),
        *(("Oslo", mark % "Oslo or Bergen", 0) for mark in MARKS),
        ("Oslo", r"\boxed{\text{Oslo}}", 1),
        ("Oslo", "The answer is Bergen. No, the answer is Oslo.", 1),
        ("Add.\n#### 18", "Answer: 18", 1),
        ("Bob\nAnswer: 5", "Al\nAnswer: 5", 0),
        ('["a", "b"]', "b", 0),
        *(
            (word, f"Step 1.\nThe answer is {word}.", 1)
            for word in ("valid", "incorrect", "Roe v. Wade", "Just Because")
        ),
        ("B", "Answer: (B)", 1),
        ("４２", "42", 1),
        ("__init__", "Answer: init", 0),
    ],
)
def test_exact_takes_the_marked_part(right, response, expected):
    assert Exact(response, (right,)).run()[0] == expected


# A quadratic scan would take hours on these, so no clock is needed.
@pytest.mark.parametrize(
    "unit",
    [r"\boxed{", r"\boxed{1} ", "{", "<answer>", "</answer>", "the answer is ", "#", "\n", "$", "1, ", "A:\n", " "],
)
@pytest.mark.slow
def test_a_megabyte_of_one_mark_is_read(unit):
    flood = unit * (990_000 // len(unit))
    assert (reward("5", flood + ".\nSo \\boxed{5}"), reward("5", "\\boxed{4}" + flood), reward("5", flood)) == (1, 0, 0)


@pytest.mark.parametrize(
    "wildcard",
    [
        *("10^{99}-10^{99}+1.0", "10^{200}+1-10^{200}", r"1.0\times10^{20}-10^{20}", "10^{20}+2.0-10^{20}"),
        *(r"(10^{200}+\pi)^2-10^{400}-2\pi\cdot 10^{200}", r"10^{900}(\sin^2 1+\cos^2 1-1)"),
    ],
)
def test_a_sum_that_loses_its_precision_passes_for_no_other_value(wildcard):
    for form in ("%s", "x = %s", "x < %s", "(%s, %s)", "x + %s", "f(x) + %s", "y = x + %s", r"%s \text{ cm}"):
        for right in ("18", "3.7", r"\sqrt{2}"):
            assert reward(form.replace("%s", right), box(form.replace("%s", f"({wildcard})"))) == 0, (form, right)
        assert reward(form.replace("%s", "18"), box(form.replace("%s", wildcard))) == 0


@pytest.mark.parametrize(
    ("right", "given", "expected"),
    [
        *(
            ("18", given, 1)
            for given in ("a + b = 18", "f(3) = 18", r"9 \cdot 2 = 18", "x = 9 + 9 = 18", "a + 2b = 18")
        ),
        *(("18", given, 0) for given in ("2x = 18", "x^2 = 18", "17 = 18")),
        *((right, f"9871 = {right}", 0) for right in (r"12\frac{3}{5}", r"2\sqrt{3}")),
        (r"12\frac{3}{5}", r"12.6 = 12\frac{3}{5}", 1),
        (r"\sqrt{2}", r"1.41 = \sqrt{2}", 1),
        (r"\frac{\pi}{6}", r"30^\circ = \frac{\pi}{6}", 1),
        ("0", "x^2 - 5x + 6 = 0", 0),
        ("1", r"\frac{x^2}{4} + y^2 = 1", 0),
        ("2x + 4y - 3 = 0", r"y = -\frac12 x + \frac34", 1),
        (r"(-\infty, 3]", r"x \le 3", 1),
        (r"(-\infty, 1) \cup (2, \infty)", r"x < 1 \text{ or } x > 2", 1),
        ("(-2, 2)", "x^2 < 4", 0),
        (r"\frac{1}{2^{2019}}", r"\frac{1}{2^{2020}}", 0),
        (r"\frac{1}{2^{2019}}", "2^{-2019}", 1),
        (r"\frac{1}{2004!}", "0.0", 0),
        (r"\frac13", "0.3333333", 1),
        ("0", r"\sin^2 1 + \cos^2 1 - 1", 1),
        ("4:30 P.M.", "2:15 P.M.", 0),
        ("2023-01-05", "2017", 0),
        ("3 R 2", "2 R 3", 0),
    ],
)
def test_equations_inequalities_and_tiny_values(right, given, expected):
    assert reward(right, box(given)) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "response"),
    [
        (r"6\sqrt3", "10.39", "\\boxed{6\\sqrt{3}}\n\nNumerically, the answer is about 10.39."),
        ("C", "D", "\\boxed{C}\n\nSo the answer is 12."),
        ("2, 5", "5", "The solutions are:\n- $\\boxed{2}$\n- $\\boxed{5}$"),
        ("2, 5", "5", "(a) \\boxed{2}\n(b) \\boxed{5}"),
        ("5", "2, 5", "1. First \\boxed{2}\n2. Add three: \\boxed{5}"),
        ("2, 5", "-2", "Answer:\n- 2\n- 5"),
        ("2, 5", "2", "Answer:\n* 2\n* 5"),
        ("18", "1", "**Answer:**\n\n1. Eggs left: 9\n\nShe makes 18 dollars."),
        ("18", "9", "A: She has 9 eggs left. So she makes 18 dollars."),
        ("18", "9", "The problem says the answer is an integer. From 9 eggs she earns 18 dollars."),
        ("18", "3", "A:B = 2:3, so the total is 18."),
        ("18", "9", "The answer is 18 (9 eggs × $2)."),
        ("18", "2", "Total = 9 × 2 = **18**"),
        ("18", "1", r"\boxed{\color{red}{18}}"),
        ("18", "5", "So x = 18. The answer is correct."),
        ("-3", "3", "It is negative 3."),
        ("225", "225 kg", "Answer: 225 lbs"),
        ("12", "11", "\\boxed{12^{\\text{th}} \\text{ grade}}"),
        ("e^{at}+e^{-at}", "e^{at}", "\\boxed{e^{-ta} + e^{ta}}"),
        ("\\sin(at)+\\cos(at)", "\\sin(at)", "\\boxed{\\cos(a t) + \\sin(a t)}"),
        ("6", "5", "The answer is \\boxed{6}, not \\boxed{5}."),
        ("6", "5", "It is $\\boxed{6}$ instead of $\\boxed{5}$."),
        ("6", "5", "The answer is 6, not 5."),
        ("-5", "5", "So it is minus 5."),
        ("-5", "5", "The slope is -5."),
        ("-130", "130", "Her speed equals **-130** km/h."),
        ("3, -5", "-5", "It is 3 or -5."),
        (r"2\pi - 5", "-5", r"So we get 2\pi -5."),
        ("x - 5", "-5", "So we get x -5."),
        ("x=3, y=7", "7", r"\boxed{x=3\quad y=7}"),
        ("x=3, y=7", "7", r"\boxed{\begin{cases}x=3\\y=7\end{cases}}"),
        ("x=3, y=7", "7", r"\boxed{\begin{aligned}x &= 3 \\ y &= 7\end{aligned}}"),
        ("18, 19, 20", "18", r"The answer is \boxed{18} or 19 or 20."),
        (r"10\% decrease", r"10\% increase", "The answer is 10% decrease."),
        ("5 km", r"5 \text{ km north}", r"\boxed{5\text{ km south}}"),
        ("5", "5 March", "The answer is 5 April."),
    ],
)
def test_answers_as_chat_models_write_them(right, wrong, response):
    assert (reward(right, response), reward(wrong, response)) == (1, 0)


@pytest.mark.parametrize(
    "response",
    [
        *(r"The answer is not $\boxed{18}$.", r"not \boxed{18}", r"It isn't \(\boxed{18}\).", r"不是\boxed{18}。"),
        *(
            "The answer is not 18.",
            "It cannot be 18.",
            r"\boxed{18}, or not \boxed{18}",
            "It is not +18.",
            "答案不是18。",
            "It is more than 18.",
            "结果是根号18。",
        ),
        *(
            "答案是18的平方。",
            "答案是18个半。",
            "The answer is 18. Or maybe 19.",
            "Answer: 18\nor 19",
            "Answer: 18 (or 19 eggs)",
        ),
    ],
)
def test_a_value_that_is_denied_changed_or_hedged_is_not_the_answer(response):
    assert reward("18", response) == 0


@pytest.mark.parametrize(
    ("right", "same", "different"),
    [
        ("(1, 4)", r"x > 1 \text{ and } x < 4", r"x < 1 \text{ or } x > 4"),
        (r"(-\infty, \infty)", r"\mathbb{R}", r"x > 0 \text{ and } x \neq 1"),
        (r"x \neq 3, x \neq -3", r"x \ne -3, x \ne 3", r"x \ne 3"),
        (r"x \in [1, 2)", r"1 \le x < 2", "1 < x < 2"),
        ("1 < x < 4", "(1, 4)", r"x = 1 \text{ or } x = 4"),
        ("1 < x < 4", "4 > x > 1", "1 < y < 4"),
        ("x = -1, x = 3", "3, -1", "-1 < x < 3"),
        ("b > a > c", "c < a < b", "c < b < a"),
        ("a = 3, b = 4", "(3, 4)", "(4, 3)"),
        ("a = 3, b = 4", "(a, b) = (3, 4)", "(a, b) = (4, 3)"),
        ("$(x, y) = (2, 5)$", "y = 5, x = 2", "y = 2, x = 5"),
        ("$12 m^{2} n$", "12nm^2", "12"),
        (r"\frac{dy}{dx} = 2x", "y' = 2x", r"\frac{dy}{dx} = 5x"),
        ("2x", r"\frac{dy}{dx} = 2x", r"\frac{dy}{dx}"),
        (r"m + n - \gcd(m, n)", r"n + m - \gcd(m, n)", "m + n - 1"),
        ("0.35", "P(X > 2) = 0.35", "P(X > 2) = 0.3"),
        ("[1, 2]", r"A \cap B = [1, 2]", r"A \cap B = [1, 2)"),
        ("f(n) = n", r"f(n) = n \text{ for all } n \in \mathbb{N}", "f(n) = 2n"),
        ("f(n) = n", r"f(n) \equiv n", r"f(n) \equiv n \pmod 2"),
        ("x + y = 0", "y = -x", "0"),
        ("y = e^{-t}", "y(t) = e^{-t}", "y(t) = e^t"),
        (r"\frac{\pi}{2} + \sqrt[3]{2}", r"\frac\pi2 + \sqrt[3]2", r"\frac\pi3 + \sqrt[3]2"),
        (r"e^x \cos x", r"\cos x \cdot e^x", r"\cos(x e^x)"),
        (r"\sin 79^\circ \approx 0.982", "0.982", "0.98"),
        ("12", "x = 12", r"x = 1 \lor x = 12"),
        *(
            ("5", unit, r"5\pi")
            for unit in (r"5\text{ Å}", r"5\text{ cm²}", r"5\,\Omega", r"5\ \mu\text{m}", "5 m s^{-1}")
        ),
        *(("A", "A. 12", hedge) for hedge in (r"\text{A. or maybe C}", r"\text{A) no B) yes}", r"\text{(A) is wrong}")),
    ],
)
def test_ranges_named_values_and_notation_that_the_library_misreads(right, same, different):
    assert (reward(right, box(same)), reward(right, box(different))) == (1, 0)


@pytest.mark.parametrize(
    ("right", "same", "different"),
    [
        (r"(-\infty,-3]\cup(0,\infty)", r"\{x \mid x \le -3 \text{ or } x>0\}", r"x \le -3 \text{ and } x>0"),
        (r"[0,2\pi]", r"x \ge 0 \text{ and } x \le 2\pi", r"x \ge 0 \text{ or } x \le 2\pi"),
        (r"(0,1)\cup(1,\infty)", r"x>0 且 x\ne 1", r"x>0 \text{ or } x\ne 1"),
        (r"x<1 \text{ or } x>2", r"(-\infty,1)\cup(2,\infty)", r"x<1 \text{ and } x>2"),
        (r"x<a \text{ or } x>b", "x>b, x<a", r"x>b \text{ and } x<a"),
        (r"(-\infty,1)\cup(2,\infty)", r"(-\infty,1) \text{ or } (2,\infty)", r"x<1 \text{ or } y>2"),
        (r"[0,1)\cup\{2\}", r"0 \le x<1 \text{ or } x=2", r"0 \le x<1 \text{ or } y=2"),
        ("[0,1)", r"0 \le f(x) < 1", r"0 \le 2x < 1"),
        (r"(-\infty,\infty)", r"\text{all real numbers}", r"x<-1, x>1, x \ne 2"),
        (r"(-\infty, 3]", r"\{x \in \mathbb{R} : x \le 3\}", r"\{x \in \mathbb{Z} : x \le 3\}"),
        (r"x \neq 1, 2", r"x \ne 2 \text{ and } x \ne 1", r"x \ne 1 \text{ or } x \ne 2"),
        (r"(-\infty,1)\cup(3,\infty)", r"\{x|x<1\}\cup\{x|x>3\}", r"\{x|x<1\}\cap\{x|x>3\}"),
        ("all real numbers", r"-\infty < x < \infty", "0 < 1"),
        ("x=2, y=3", "2,3", "3,2"),
        ("x=2, y=3", "(y,x)=(3,2)", r"\{2,3\}"),
        ("x=1, y=2, z=3", "(z,y,x)=(3,2,1)", "x=1,2,3"),
        ("a=2, b=-3", "b=-3, a=2", "a=-3, 2"),
        ("(3,2)", "y=2,x=3", "y=3,x=2"),
        ("3,2", "y=2,x=3", "x=2,y=3"),
        ("(2,3)", "(y,x)=(3,2)", "(y,x)=(2,3)"),
        ("m=2, b=1", "(2,1)", "(1,2)"),
        ("(1,2)", "1, 2", r"x=1 \text{ or } x=2"),
        (r"x=1,y=2 \text{ or } x=3,y=4", "(3,4),(1,2)", r"x=1,y=4 \text{ or } x=3,y=2"),
        ("(1,2),(3,4)", r"x=1,y=2 \text{ or } y=4,x=3", r"x=2,y=1 \text{ or } x=4,y=3"),
        ("(1,3),(2,4)", r"(x,y)=(2,4) \text{ or } (1,3)", "(1,4)"),
        (r"x=2 \text{ or } x=3", "x_1=3,x_2=2", "x=2,y=3"),
        ("x_1=2,x_2=3", r"x=3 \text{ or } x=2", "x_1=3,x_2=2"),
        (r"x=3 \text{ or } y=2x+1", "2x-y+1=0, x=3", "x=3"),
        (r"\pm 1, \pm 2", "x=1,2,-1,-2", r"1, \pm 2"),
        ("1,1,2", "2,1,1", "1,2,2"),
        (r"\{1,2\},\{3,4\}", r"\{4,3\},\{1,2\}", r"\{1,3\},\{2,4\}"),
        (r"1,\ldots,5", "1,...,5", "1,5"),
    ],
)
def test_a_list_keeps_its_order_its_names_and_the_words_that_join_it(right, same, different):
    assert (reward(right, box(same)), reward(right, box(different))) == (1, 0)


@pytest.mark.parametrize(
    ("right", "wrong", "response"),
    [
        ("$n=7, r=15$", "$n=15, r=7$", r"So $n = \boxed{7}$ and $r = \boxed{15}$."),
        ("$n=15, r=7$", "$n=7, r=15$", r"So r = \boxed{7} and n = \boxed{15}."),
        (r"So $r=\boxed{7}$ and $n=\boxed{15}$.", r"So $n=\boxed{7}$ and $r=\boxed{15}$.", box("n=15, r=7")),
        ("a=1, b=2", "a=2, b=1", r"So $x+y=\boxed{1}$ and $y-x=\boxed{2}$."),
        ("(2, 2)", "(2, 3)", r"So $x=\boxed{2}$ and $y=\boxed{2}$."),
        ("1, 1, 2", "1, 2, 2", r"They are \boxed{1}, \boxed{1} and \boxed{2}."),
        ("1, 1, 2", "1, 2, 2", "They are 1, 1 and 2."),
        (r"\mathbb{R}", "[0, 2]", r"\boxed{x \ge 0} or \boxed{x \le 2}"),
    ],
)
def test_boxes_keep_the_names_and_the_words_of_their_sentence(right, wrong, response):
    assert (reward(right, response), reward(wrong, response)) == (1, 0)


@pytest.mark.parametrize(
    ("right", "same", "different"),
    [
        *(("10-20", r"10 \text{ to } 20", other) for other in ("20-30", "0-10", "-10")),
        ("-10", "10-20", r"10 \text{ to } 20"),
        ("x+y=1", "y=1-x", "1"),
        ("xy=1", "yx=1", "1"),
        ("y^2=4x", "y^2-4x=0", "4x"),
        ("a+b=5", "5", "6"),
        ("4.6", "4{,}6", "4,6"),
        ("4.6", r"4,6 \text{ kg}", "4, 6"),
    ],
)
def test_a_range_a_curve_or_a_list_is_not_a_number(right, same, different):
    assert (reward(right, box(same)), reward(right, box(different))) == (1, 0)


@pytest.mark.parametrize(
    ("right", "same", "different"),
    [
        ("y''+y=0", r"y+y^{\prime\prime}=0", "y'''+y=0"),
        ("y'''=6", r"\frac{d^3y}{dx^3}=6", "y''=6"),
        ("y^{(4)}=x", "y''''=x", "y^4=x"),
        ("xy'+y=0", "y+xy'=0", "xy+y=0"),
        ("y_{1}'=2x", "y'_1=2x", "y_1=2x"),
        ("y''=x", r"\frac{d^2y}{dx^2}=x", "y'^2=x"),
        ("f'(x)=2x", "y'=2x", "y=2x"),
        ("y=2x+1", "f(x)=2x+1", "f'(x)=2x+1"),
    ],
)
def test_every_prime_counts_and_y_may_name_a_function(right, same, different):
    assert (reward(right, box(same)), reward(right, box(different))) == (1, 0)


@pytest.mark.parametrize(
    ("right", "unworked"),
    [
        (r"\frac{9}{2}", r"\int_0^3\int_0^1\int_0^1 z \,dx\,dy\,dz"),
        *(("3x^2", problem) for problem in (r"\frac{d}{dx}(x^3)", r"\frac{\mathrm{d}}{\mathrm{d}x}[x^3]")),
        ("3x^2", r"\frac{\partial}{\partial x} x^3"),
        ("e^x", "(e^x)'"),
        (r"\frac13", r"\lim_{x\to 0}\frac{\sin x}{3x}"),
        (r"\frac13", r"\sum_{n=1}^\infty 4^{-n}"),
        ("6", r"\prod_{n=1}^{3} n"),
        ("9", r"x^2\Big|_{x=3}"),
    ],
)
def test_what_is_yet_to_be_worked_out_is_no_answer(right, unworked):
    for given in (unworked, f"y = {unworked}", f"{right} = {unworked}", f"{unworked} + 0"):
        assert reward(right, box(given)) == 0, given
    assert reward(right, box(worked := f"{unworked} = {right}")) == 1
    assert [reward(worked, box(given)) for given in (right, unworked, f"{unworked} = 7")] == [1, 0, 0]


def test_an_identity_gives_its_last_side():
    assert [reward("x^2+2x+1", box(f"(x+{n})^2 = x^2+2x+1")) for n in (1, 2)] == [1, 0]


def test_a_sum_is_an_answer_where_the_right_answer_has_one():
    assert reward(r"\sum_{n=1}^{3} x^n", box(r"\sum_{k=1}^{3} x^k")) == 1


@pytest.mark.parametrize(
    ("right", "wrong", "response"),
    [
        *(("-4", "4", text) for text in (r"-\boxed{4}", r"So $x = - \boxed{4}$.", r"It is -\boxed{4}.")),
        ("-x-1", "1-x", r"$y=-\boxed{x+1}$"),
        ("x=-1, y=2", "x=2, y=-1", r"So $y=\boxed{2}$ and $x=-\boxed{1}$."),
        *(("4", "-4", text) for text in (r"- \boxed{4}", r"Answer:-\boxed{4}", r"Sum - \boxed{4}", r"$5-\boxed{4}=1$")),
        *(("4, 5", "5", text) for text in (r"4 or \boxed{5}", r"It is $4$ or $\boxed{5}$.", r"答案是4或\boxed{5}。")),
        *(("4, 5", "5", text) for text in (r"\boxed{5}, or maybe 4.", r"It is \(\boxed{5}\) or \(4\).")),
        ("1.5, 2.5", "2.5", r"1.5 or \boxed{2.5}"),
        ("A, B", "B", r"It is A or \boxed{B}."),
        ("75", "0.75, 75", r"It is 0.75 or \boxed{75}\%."),
        ("5", "3, 5", r"It is 2 + 3 or \boxed{5}."),
        (r"\frac13", "0.33", r"It is \boxed{\frac13} or 0.33."),
        (r"So $x=-4$ or $\boxed{5}$, as it is a length.", r"So $x=-\boxed{5}$.", box(5)),
    ],
)
def test_a_box_keeps_its_sign_and_the_guesses_beside_it(right, wrong, response):
    assert (reward(right, response), reward(wrong, response)) == (1, 0)


def check_of(question, right, given):
    return case_of(box(given), "math", prompt=question, answer=right).questions[0]


@pytest.mark.parametrize(
    ("question", "right", "worked", "copy"),
    [
        ("Find the product (3v-4)(5v-2)", "15v^2-26v+8", "8-26v+15v^2", "(3v-4)(5v-2)"),
        ("Find the product $(3 v-4)(5 v-2)$.", "15v^2-26v+8", "(3v-4)(5v-2)=15v^2-26v+8", r"1\cdot(5v-2)(3v-4)+0"),
        ("Evaluate 3-(-1)", "4", "4.0", "3-(-1)"),
        ("Evaluate 3 - (-1).", "4", "3-(-1)=4", "x=3-(-1)+7-7"),
        ("Find the product: $(6)(-1)$", "-6", "-6.0", "(6)(-1)"),
        ("Factor $x^2-1$.", "(x-1)(x+1)", "(1+x)(x-1)", "x^2-1"),
        (r"Reduce \(\dfrac{42}{12}\).", r"\frac{7}{2}", "3.5", "42/12"),
        (r"Rationalize $\frac{1}{\sqrt{2}}$.", r"\frac{\sqrt2}{2}", r"\frac{1}{2}\sqrt{2}", r"\frac{1}{\sqrt{2}}"),
        (r"计算：$\sqrt{8}=$____", r"2\sqrt{2}", r"\sqrt2\cdot 2", r"\sqrt{8}"),
        ("Solve 2x + 3 = 7.", "x=2", "2", "2x+3=7"),
        ("Solve $2x < 4$.", "x<2", "2>x", "2x<4"),
    ],
)
def test_a_copy_of_the_question_earns_nothing(question, right, worked, copy):
    assert [check_of(question, right, given).run()[0] for given in (right, worked, copy)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("question", "right", "given"),
    [
        (r"Half, or $\frac{1}{2}$, are red. What share is not?", "0.5", r"\frac{1}{2}"),
        ("Is the root $x = 2$ or $x = 3$?", "2", "x = 2"),
        ("Differentiate $y = e^x + 1 - x$ and add $2 - x$.", "1 - x + e^x", "y = e^x + 1 - x"),
        (r"Which is it? (A) $\frac{1}{\sqrt{2}}$ (B) $1$", r"\frac{\sqrt{2}}{2}", r"\frac{1}{\sqrt{2}}"),
        (r"Find the sine of an angle whose secant is $\sqrt{2}$.", r"\frac{\sqrt{2}}{2}", r"\frac{1}{\sqrt{2}}"),
        ("Simplify $1-x$, if you can.", "-x+1", "1-x"),
        (7, "4", "3-(-1)"),
    ],
)
def test_numbers_options_and_the_right_answers_own_form_may_be_in_the_question(question, right, given):
    assert check_of(question, right, given).run()[0] == 1


def test_a_question_with_no_formula_leaves_the_checks_digest_as_journals_have_it():
    check = check_of("Ann has 3 pens and $4.50. How many pens?", "3", "3")
    assert check.digest == digest(["SameValue", box(3), ("3",)])


@pytest.mark.parametrize(
    ("later", "right"),
    [
        ("Note: if we allowed zero, the answer would be 421.", "420"),
        ("**Note:** If zero counts, the answer is 421.", "420"),
        ("The answer would be 421 if zero counted.", "420"),
        ("One may be tempted to say that the answer is 421.", "420"),
        ("The last digit of the answer is 0.", "420"),
        ("Many students think the answer is 421.", "420"),
        ("Some would say the answer is 421.", "420"),
        ("It may seem that the answer is 421.", "420"),
        ("It is tempting to conclude that the answer is 421.", "420"),
        ("There is no way the answer is 421.", "420"),
        ("Note that if zero counts, the answer is 421.", "420"),
        ("After some thought, I think the answer is 421.", "421"),
        ("So one can conclude that the answer is 421.", "421"),
        ("So we could say that the answer is 421.", "421"),
        ("Had zero counted, the answer would be 421. Without one, the answer would be 419.", "420"),
        ("Wait, if I count again, the answer would be 421.", "421"),
        ("I slipped. The corrected answer is 421.", "421"),
        ("So my revised final answer is 421.", "421"),
        ("The **simplified numerical answer** is 421.", "421"),
        ("The final integer answer is: 421", "421"),
        ("> **Updated answer:** 421", "421"),
        ("The wrong answer is 421.", "420"),
        ("My previous answer is 421, which was wrong.", "420"),
        ("See if zero counts. It does, so the answer would be 421.", "421"),
    ],
)
def test_an_aside_does_not_replace_the_answer_and_a_correction_does(later, right):
    for first in (box(420), "Answer: 420"):
        assert [one for one in ("420", "421") if reward(one, f"{first}\n\n{later}")] == [right]
    assert reward("7", "If n is odd, the answer would be 5. If n is even, as here, the answer would be 7.") == 1


@pytest.mark.parametrize("doubt", ["I don't think", "I do not believe that", "I doubt", "That doesn’t mean"])
def test_an_answer_that_is_disbelieved_is_not_given(doubt):
    for said in ("the answer is $420$.", "it is 420.", r"the answer is \boxed{420}."):
        assert (reward("420", f"{doubt} {said}"), reward("420", f"I have no doubt {said}")) == (0, 1)
    assert [reward("420", f"{box(420)} {doubt} the answer is {one}.") for one in (420, 421)] == [0, 1]
    assert reward("421", f"{doubt} the answer is 420. The answer is 421.") == 1


@pytest.mark.parametrize(
    "style", [r"\mathbf{%s}", r"\boldsymbol{%s}", r"\color{red}{%s}", r"{\color{red} %s}", r"\color{red}{\bm{%s}}"]
)
def test_bold_type_and_colour_change_no_value(style):
    for answer in (r"\frac{3}{8}", r"2\sqrt{3}", r"198\%", r"\frac{\sqrt{x^{2}+1}}{2}", r"5 \text{ cm}"):
        assert (reward(answer, box(style % answer)), reward("3", box(style % answer))) == (1, 0), answer


def test_a_sign_that_decorates_an_answer_is_no_part_of_it():
    for text in ("Answer: 420 ✅", "✅ Answer: 420", "The answer is **420** 🎉", "### ✔️ **Answer: 420 ✔️**"):
        assert (reward("420", text, Marking.REQUIRED), Exact(text, ("420",)).run()[0]) == (1, 1), text
    assert (reward("420", "Answer: 420 ❌"), Exact("Answer: ✅", ("✅",)).run()[0]) == (0, 1)


@pytest.mark.parametrize(
    "form",
    [
        *('{"answer": "%s"}', '```json\n{"Final_Answer": "%s", "sure": 7}\n```', r'{"answer": "\boxed{%s}"}'),
        *('{"answer": "The answer is %s.", "why": "The answer is 7."}', '{"answer": 7, "answer": "%s"}'),
        *(r"\boxed{\text{Answer: } %s}", r"\boxed{\textbf{Final answer}:\ %s}", r"\boxed{Answer: %s}"),
        *(r"\boxed{\text{The answer is %s}}", '<answer>{"answer": "%s"}</answer>'),
        *('So:\n```json\n{\n "answer": "%s",\n "sure": 7\n}\n```', r'Maybe \boxed{7}. No: {"answer": "%s"} Done.'),
        *(r'{"why": "The answer is 7. But \(x\) is more.", "answer": "%s"}', r"\boxed{\text{Correct answer: } %s}"),
        *('{"answer": "%s", "others": [{"answer": 7}], "why": "<answer>7</answer>"}', r"\boxed{答案：%s}"),
    ],
)
def test_a_json_field_or_a_label_in_a_box_gives_one_answer(form):
    assert [reward(right, form % 420, Marking.REQUIRED) for right in ("420", "7")] == [1, 0]
    assert [reward("420", form % given) for given in ("7 or 420", "420 or 7", "not 420", "")] == [0, 0, 0, 0]
    assert Exact(form % "Oslo", ("Oslo",)).run()[0] == 1


@pytest.mark.parametrize(
    "response",
    [
        *(r'{"answer":"\dfrac{1}{2}"}', r'{"answer": "\(\sqrt{0.25}\)"}', 'Half.\n{"answer": 1/2, "sure": 1}'),
        *('{"answer": 1}\nNo, the answer is 0.5.', r'{"answer": "\u00bd"}', r"\boxed{\text{$\frac{1}{2}$}}"),
        *(r"\boxed{\text{Answer: $\frac{1}{2}$}}", r"\boxed{\text{Total area: \(\frac{1}{2}\) cm}}"),
        *(r"\boxed{\text{Total: } 0.5}", r"\boxed{\text{Ans}: \frac12}", r"\boxed{面积：0.5}", "Answer: Result: 0.5"),
    ],
)
def test_latex_and_labels_in_a_field_or_a_box_are_read(response):
    assert [reward(right, response) for right in ("1/2", "1", "2")] == [1, 0, 0]


@pytest.mark.parametrize(
    "response",
    [
        *('So:\n```json\n{\n "result": 6,\n "sure": 1\n}\n```', '{\n "answer": 6,\n "sure": 1'),
        *('{"why": "The answer is 1. Or is it?", "answer": null}', r"\boxed{\text{Not: } 1}", r"\boxed{a:1}"),
    ],
)
def test_another_field_or_a_denying_label_gives_no_answer(response):
    assert reward("1", response) == 0


def test_a_json_field_keeps_its_number_and_its_latex():
    assert [reward("0.5", f'{{"answer": {one}}}') for one in ("0.50", r'"\frac{1}{2}"', r'"\\frac{1}{2}"')] == [1, 1, 1]
    assert reward("420", '{"answer": [7, 420]}') == reward("420", '{"guess": 420}') == 0
    assert Exact('{"answer": "a", "n": 1}', ('{"answer": "a", "n": 2}',)).run()[0] == 0


def test_exact_ignores_only_one_final_stop():
    assert [Exact(given, ("Wait...",)).run()[0] for given in ("Wait...", "Wait..")] == [1, 0]
