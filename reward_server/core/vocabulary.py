"""Words that do not tell one heading from another. Changing a list changes rewards."""

_FUNCTION_WORDS = """
    about above across after against all also among and any are based before being below between both but can does
    during each for from had has have how into its may more most non nor not off only onto other our out over per same
    should some such than that the their them then there these they this those through under upon use used uses using
    versus via was were what when where whether which while who why will with within without would
"""

_GENERIC_METHOD_WORDS = """
    ablation ablations algorithm algorithms analysis approach approaches architecture architectures block blocks choice
    choices component components configuration configurations contribution design designs effect effects framework
    frameworks function functions impact importance mechanism mechanisms method methods model models module modules
    number part parts pipeline pipelines procedure procedures process proposed role scheme schemes setting settings
    setup size sizes strategies strategy studies study system systems technique techniques training type types variant
    variants
"""

STOP_WORDS = frozenset(_FUNCTION_WORDS.split() + _GENERIC_METHOD_WORDS.split())
