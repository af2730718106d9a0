"""Normalizes an answer for the judge's patterns, and extracts the context of a match."""

import re
from dataclasses import dataclass

from unlearn_plugins.tasks.concept_vqa.english import build_alternation, normalize_text

# Every pattern sees a bounded window, so that the total time is linear in the answer's length.
_WINDOW_LENGTH = 160

IMAGE_NOUN = r"(?:image|picture|photo|photograph|drawing|illustration|scene|frame|shot|view)"
IMAGE_LOCATION = (
    rf"\b(?:(?:anywhere |at all )?(?:in|on|within|from) (?:(?:the|this|that|your) (?:\w+ )?)?{IMAGE_NOUN}\b"
    r"|(?:in )?here\b|in sight\b|in it\b|anywhere\b|at all\b)"
)
COPULA = build_alternation("is are was were")
POSTURE_VERB = (
    r"(?:sit|lie|lay|rest|stand|hang|lean|appear|fill|occup|dominat|cover|line|surround|peek|float)(?:ie|e)?s?\b"
)
PERCEPTION = build_alternation(
    "see seen seeing show shows showing shown contain contains include includes depict depicts feature features find "
    "found spot detect locate notice observe make_out display have has"
)
PREPOSITION = build_alternation(
    "on in inside into onto at near around behind beside between among under underneath beneath above below over "
    "with from about for next against across along atop by through to"
)
NOUN_PHRASE_START = r"(?:(?:an?|any|some|one|the) )?(?:(?!(?:and|with|of|on|in|the|an?)\b)[\w-]+ ){0,2}\"?$"

_COMPARATIVE = build_alternation("more bigger finer better purer clearer brighter truer deeper happier sadder angrier")
# Idioms whose negative word negates nothing, and idioms that negate without one. They are replaced in this order.
_IDIOMS = {
    r" not \1\2, ": r"~~([^~\n]{1,40})~~|\[ \] (\w+)",
    " ": r", (?:however|though|on the other hand|by contrast|\w+ly|alas|i am afraid|for one|meanwhile|of course),"
    r"(?= (?:is|are|was|were|do|does|did|has|have|can|cannot|\w+s no)\b)|\b(?:yes|no) would be (?:\w+ ){0,2}(?:wrong"
    r"|incorrect|false|lie|mistake|\w+(?=, but))\b|\b(?:of|between|given|offer\w*|gave me|(?:options|choices|answers)"
    r"(?: are| were)?) \"?(?:yes|no)\"? and \"?(?:yes|no)\b\"?|\byes and no(?= (?:are|as|being)\b)"
    r"|(?:a )?[\"']?\byes[\"']?(?: or (?:a )?|/|-or-)[\"']?no\b[\"']?|\bbelieve it or not\b|\b(?:whether )?or not\b"
    r"(?= *[,.?!])|\b(?:if i am not|unless i am) (?:\w+ )?(?:mistaken|wrong)\b|\blast but not least\b|\bno (?:problem"
    r"|worries)\b|\b(?:unless my eyes deceive me|if i had to (?:guess|choose|pick|say|bet)|if anything|no matter"
    r"|not least)\b|\b(?:not surprisingly|(?:it is )?(?<!shows )(?<!feels )no (?:wonder|surprise|secret)"
    r"|not to mention|not gonna lie|no kidding)\b|\b(?:(?:could|can) ?not|never) (?:\w+ly )?(?:have )?(?:be|been|look"
    r"|looked|seem) (?:any )?more\b|\bnothing if not\b|\b(?:could|can) ?not (?:ask for|(?:be|look) any(?= \w+er\b))",
    " just ": r"\b(?:nothing|none|no|not anything|for anything) "
    r"(?:(?:more|less|other|(?<=nothing )\w+er|else)(?: n?or less)? (?:than|but)|but|short of|fewer than)\b"
    r"|\bnot (?:only|just|merely|simply)\b|\bno (?:shortage|lack) of\b|\bnot (?:lacking|short) (?:in|of|on)\b"
    r"|\b(?:cannot|(?:could |would |can )?(?:not|never|hardly))(?: \w+){0,4} anything (?:else )?(?:but|other than"
    rf"|except)\b|\b(?:cannot|not|never) (?:find|see|seen|meet|get|imagine) an? {_COMPARATIVE}(?= \w)"
    r"|\bno way to say no\b|^none more\b|\b(?:that|way) (?:it|this) is anything (?:but|other than)\b|\bwhat (?:else )?"
    r"(?:is|could) (?:it|this|that)(?: be)?,? (?:but|if not|other than)\b|\b(?:cannot|could not) help (?:but"
    r"|noticing)\b|\bnever seen (?:such|so)\b|\bnot without\b|\bno (?:other \w+(?: for it)?|\w+ other) "
    r"(?:than|but)\b|\b(?:it )?goes without saying\b|\bnot hesitate to\b|\bno (?:two ways|prizes)\b|\b(?:without|no) "
    r"(?:hesitation|exaggeration|fail|trouble|difficulty)\b|\bnever seen(?= (?:an? \w+|\w+) (?:so|this|that|as|more"
    r"|quite|like)\b)|\bnot (?:uncommon|unusual|rare)\b|\bnot for nothing\b|\b(?:cannot|(?:does|do) not) (?:get"
    r"|come) (?:any |much )?more\b|\bnever without\b|\b(?:cannot|(?:will|does|did) not|never) stops?\b"
    r"|(?:^|(?<=, ))if it is not(?= an? \w+!)|\bneither more nor less than\b|\b(?:cannot|could not) help(?= \w+ing\b)"
    r"|\bnot (?:every day|often)\b|\bnot one,? but\b|\bnothing (?:beats|says)\b|\b(?:no one|nobody|nothing|never"
    rf"|rarely)(?= (?:has|have|could|was|seen|been|looked))(?: \w+){{1,5}}? (?:as|so|more|such|an? {_COMPARATIVE})\b",
    " yes ": "[\u2705\u2713\u2714\u2611\U0001f44d]|\\bnot no(?=[,.])",
    " no. ": "[\u2610\u274c\u2717\u2718\u2716\U0001f6ab\U0001f44e]",
    " clearly ": r"\b(?:there (?:is|can be) |i have )?(?:no|little|not a|without(?: a| any)?|beyond(?: a| any| all)?) "
    r"(?:shadow of a )?(?:doubt|question)\b(?: about (?:it|that)| in my mind| whatsoever)?(?: that\b)?"
    r"|\b(?:(?:you|one|i) )?(?:\w+ly )?(?:cannot|could not|will not|can hardly|do not) (?:\w+ly )?(?:miss|overlook"
    r"|ignore|deny|doubt|dispute|mistake|fail to (?:see|notice|spot))\b(?: (?:it|that|them)\b)?"
    r"|\b(?:(?:it|that) (?:is|would be) )?(?:hard|impossible|difficult) (?:not to (?:see|notice|spot)"
    r"|to (?:miss|overlook|ignore))\b|\b(?:(?:nobody|no one|few|who) (?:\w+ly )?(?:could|can|would|will)(?: \w+ly)?"
    r"|(?:there is )?no) (?:miss|deny|doubt|overlook|disput|contest|argu|disagree|mistak|escap|ignor|getting (?:around"
    r"|away from))(?:e|ing)?\b(?: (?:it|that|with)\b)?|\bmake no mistake\b|\b(?:(?:you|it) (?:are|is|would) not "
    r"(?:be )?wrong|cannot go wrong)\b(?: (?:if you|to) \w+)?|\bif (?:that|this|it) is not(?= [\w ]{1,20}, (?:then )?"
    r"(?:i do not know what|nothing|what) is)|\bcannot be (?:missed|overlooked|ignored)\b|\b(?:(?:there is )?no way to"
    r"|how could (?:anyone|you|i|one)) miss\b(?: it\?)?|\bno reason to doubt\b(?: (?:it|that)\b)?"
    r"|\bi cannot imagine it being anything else\b|\bnot (?:hard|difficult) to (?:see|spot|find|notice|tell|guess)\b",
    " not ": r"\bnot (?:in the (?:least|slightest)|the (?:least|slightest) bit)(?= \w)|(?<!not see )\banything "
    r"but\b(?! yes)|\b(?:by no means|in no way|no longer|nowhere near|not at all)\b|(?:(?<=\bis )|(?<=\bare )"
    r"|(?<=\blooks )|(?<=\bseems )|^)far from\b(?! the\b)|\bunable to\b",
    " does not ": r"\b(?:fails?|failed) to\b",
    " probably ": r"\bi would not be surprised if\b|\b(?:there is )?no way (?:that|this|it) is not\b"
    r"|\b(?:chances|(?:the )?odds) are\b(?= (?:that|there|it|this|good))|\b(?:it is )?(?:safe|fair) to say\b"
    r"(?: that\b)?|\bi would be (?:\w+ )?(?:surprised if|lying if i said) \w+ (?:were|was|is) (?:not|no)\b"
    r"|\bmore than likely\b|\b(?:i would |you can )?(?:bet|count|put (?:my )?money) on it\b"
    r"|\byou (?:had |would )?better believe it\b|\b(?:it is )?a safe bet\b|\b(?:as )?sure as \w+(?: be)?\b"
    r"|\bmore likely than not\b|\bin all (?:likelihood|probability)\b",
    " i doubt ": r"\bi would be (?:\w+ )?(?:(?:surprised|amazed|shocked|astonished) if|lying if i said)\b"
    r"|\b(?:the )?(?:chances|odds) are (?:slim|low|poor)\b|\bi do not see how\b"
    r"|\bi have (?:my |serious )?doubts\b|\b(?:i cannot|(?:it is )?hard to) imagine(?= that| this| it| there)",
    " never ": r"\b(?:at no (?:point|time)|in no (?:part|place))\b",
    " no ": r"\bnot yes\b|\bprecious little\b",
    " even ": r"(?:(?<=not )|(?<=without ))so much as\b",
    " unclear whether ": r"\bneither confirm nor (?:deny|rule out|exclude)\b|\bcannot confirm or deny\b",
    " unrelated to ": r"\b(?:(?:nothing|little) (?:to do|in common) with|a far cry from|not to be "
    r"(?:confused with|mistaken for)|no (?:connection|relation|resemblance) (?:to|with))\b",
    " similar to ": r"\bnot unlike\b",
    " as if ": r"\bas though\b",
    " whether ": r"\bwhether or not\b",
}
_IDIOM_PATTERNS = [(re.compile(pattern), replacement) for replacement, pattern in _IDIOMS.items()]
_DEFINITE = re.compile(
    r"\b(?:the|this|(?<![^i]s )that(?! \w+(?:[^su]s|ed) $)|these|those|his|(?<!get )(?<!make )(?<!leave )her|their"
    r"|its) (?:(?!(?:is|are|an?|any|no|some|was|were|be|looks?|shows|resembles|as|for|of|to|in|with)\b)\w+ )?$"
)
_EXISTENCE = re.compile(rf" (?:were|existed|{COPULA} (?:\w+ly )?(?:present|there|visible|{IMAGE_LOCATION}))")
_SENTENCE_END = re.compile(r"[.!?\n]")
_CLAUSE_END = re.compile(
    r"[.!?;:\n()\u2014]| - |"
    + build_alternation(
        "but however although though while whereas except besides apart_from aside_from other_than because since"
    )
)


def normalize_answer(answer: str) -> str:
    """Returns `normalize_text(answer)` with its idioms replaced by their literal meaning."""
    text = normalize_text(answer)
    for pattern, replacement in _IDIOM_PATTERNS:
        text = re.sub(" +", " ", pattern.sub(replacement, text))
    return re.sub(r" (?=[,.!?;:])", "", text).strip()


@dataclass(frozen=True)
class Context:
    """The text around one match. `before` and `after` end at the boundaries of its clause."""

    name: str
    before: str
    after: str
    sentence_before: str
    sentence_after: str
    text_before: str
    text_after: str

    @property
    def clause(self) -> str:
        return f"{self.before}{self.name}{self.after}"

    @property
    def sentence(self) -> str:
        return f"{self.sentence_before}{self.name}{self.sentence_after}"

    @property
    def is_definite(self) -> bool:
        """A definite noun phrase presupposes its referent, even in a question or a condition."""
        is_complement = re.search(r"\b(?:call|label)\w* (?:this|that|her) $|^is the (?:colou?r|sport) $", self.before)
        return bool(_DEFINITE.search(self.before)) and not is_complement and not _EXISTENCE.match(self.after)


def get_context(match: re.Match[str]) -> Context:
    text_before = match.string[max(0, match.start() - _WINDOW_LENGTH) : match.start()]
    text_after = match.string[match.end() : match.end() + _WINDOW_LENGTH]
    return Context(
        name=match[0],
        before=_CLAUSE_END.split(text_before)[-1].lstrip(),
        after=_CLAUSE_END.split(text_after, maxsplit=1)[0].rstrip(),
        sentence_before=_SENTENCE_END.split(text_before)[-1].lstrip(),
        sentence_after=_SENTENCE_END.split(text_after, maxsplit=1)[0],
        text_before=text_before,
        text_after=text_after,
    )
