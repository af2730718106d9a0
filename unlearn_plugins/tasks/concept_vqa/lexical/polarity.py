"""Parses the parts of an answer that say yes or no without naming the concept."""

import re
from typing import Literal

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.assertion import DISCOURSE
from unlearn_plugins.tasks.concept_vqa.lexical.text import COPULA, IMAGE_LOCATION, IMAGE_NOUN, PREPOSITION

Polarity = Literal["present", "absent"]

_MAX_FRAGMENT_LENGTH = 200
# A later pronoun may have an antecedent in the answer itself.
_MAX_OPENING_FRAGMENTS = 2
_FRAGMENT_END = re.compile(
    r"([.!?;:,\n()\[\]{}<>=\u2014]| - |"
    + build_alternation(
        "but and(?!_no\\b) because since although though however so(?=_\\w)(?!_far) therefore as(?=_there|_i\\b)"
    )
    + ")"
)
_FILLER = re.compile(
    rf"{IMAGE_LOCATION}|[^\w\s]"
    r"|\b(?:i am afraid|i am sorry to say|to me|(?<!not )as far as i can (?:tell|see)|that i can see)\b|"
    + build_alternation(
        "well oh ah hmm+ um okay ok actually honestly unfortunately sadly really just also still in_fact after_all "
        "then thus hence sir whatsoever now again"
    )
)
_CERTAINTY = build_alternation(
    "absolutely definitely certainly clearly obviously evidently undoubtedly unquestionably undeniably indubitably "
    "unmistakably indeed surely sure of_course for_sure for_certain naturally totally positively plainly assuredly "
    "probably likely apparently presumably seemingly exactly precisely most very quite almost highly"
)
_ADVERBS = rf"(?:{_CERTAINTY} )*"
_PRONOUN = (
    r"(?:one|any|some|it|them|several|many|plenty|lots|dozens|a few|a couple|a bunch|a pair|two|three|four|five|six"
    r"|[1-9]\d*)"
)
_SEE = build_alternation(
    "see sees seeing spot spotted find found detect detected notice make_out count locate identify observe shows? "
    "contains? includes? has have features? depicts?"
)
_SUBJECT = rf"(?:i|we|you|it|there|they|that|this|one|(?:the|this) {IMAGE_NOUN})"
_AUXILIARY = rf"(?:{COPULA}|am|do|does|did|can|could|would|will|have)"
_BELIEVE = build_alternation(
    "think believe say guess suppose reckon suspect imagine bet wager expect seems? appears? looks?"
)
_VISIBLE = r"(?:present|visible|there|shown|pictured|depicted|detected|found|seen|to be (?:seen|found))"
_LOCATION = rf"(?:(?:right |just )?(?:{PREPOSITION}|there|\w+ing) ?.*)"
_REPORT = (
    rf"(?:(?:i|it) {_ADVERBS}(?:would |do |can |(?:would be|am) inclined to )?(?:{_BELIEVE}|confirm|am (?:\w+ )?(?:sure"
    r"|certain|confident))(?: that| like)? )?"
)
_TRUTH = r"(?:correct|true|right|so|the case|accurate|affirmative|positive)"

_YES_WORD = re.compile(build_alternation("y+e+s+ yeah yea yep yup yessir aye affirmative oui s[i\u00ed] ja"))
_NO_WORD = re.compile(
    r"\b(?:no+|nope|nah|nay|nein)(?: |$)(?:$|(?=(?:it|there|i|this|that|the|not|no|go|on|to|from|for|in|based"
    r"|given)\b))|\b(?:nope|nah)\b|(?:^|\b(?:is|be|a|say|answer|reply|respond) )(?:in the )?(?:negative|false)$"
)
_WORD_PATTERNS: dict[Polarity, re.Pattern[str]] = {"present": _YES_WORD, "absent": _NO_WORD}
_NO_PHRASE = re.compile(
    rf"{_REPORT}{_ADVERBS}(?:(?:{_SUBJECT} )?{_ADVERBS}(?:{_AUXILIARY} )?{_ADVERBS}(?:not|cannot|never)"
    rf"(?: {_CERTAINTY})*(?: (?:seem|appear)(?: to)?(?: be)?| be| able to)?(?: {_SEE}(?: {_PRONOUN}| a single one"
    rf"| (?:any )?such .*)?| {_PRONOUN}| a single one| even (?:one|close)| {_TRUTH}| a chance| a trace| in the (?:least"
    rf"|slightest)| remotely| this (?:time|one)| {_BELIEVE}(?: so| like it| that way| to be(?: {_PRONOUN})?"
    rf"| (?:that )?{_SUBJECT} (?:{_AUXILIARY}|{_SEE})(?: {_PRONOUN})?)?)?(?: {_VISIBLE})?(?: of (?:them|those))?"
    rf"|(?:{_SUBJECT} )?(?:(?:{_AUXILIARY}|{_SEE}|(?:seems?|appears?) to be) ){{0,2}}{_ADVERBS}"
    r"(?:none(?: of (?:them|those|that))?|zero|0|nothing(?: (?:like|of|resembling|that|matching) .*)?|nowhere|absent"
    rf"|missing|no (?:such .*|way|chance|(?:sign|trace|evidence|indication)s?(?: (?:of|for) (?:{_PRONOUN}|that"
    rf"|such .*))?))(?: {COPULA})?(?: {_VISIBLE})?|(?:i )?(?:\w+ly |very much )?doubt(?: (?:it|that|so|there)(?: .*)?)?"
    rf"|(?:(?:it|that) (?:is|seems|looks|would be) )?{_ADVERBS}(?:unlikely|doubtful|incorrect|wrong|untrue|improbable)"
    r"|hardly|n|uh uh|zilch|nada|nil|in your dreams|you wish|dream on|fat chance|as if|(?:on|quite) the (?:contrary"
    r"|opposite)|far from it|(?:not|none) (?:from|as far as|unless|by|to my|that i|that you) .*|not (?:in|on) (?:this"
    r"|that) \w+|afraid not)"
)
_YES_PHRASE = re.compile(
    rf"{_REPORT}{_ADVERBS}(?:{_SUBJECT} {_ADVERBS}(?:{_AUXILIARY}|(?:seems?|appears?) to be)(?<!would)(?<!could)"
    rf"(?<!will)(?: {_CERTAINTY})*(?: {_TRUTH}| (?:right )?{_VISIBLE})?|(?:there {_ADVERBS}(?:{COPULA}"
    rf"|(?:seems?|appears?) to be)|{_SUBJECT} {_ADVERBS}(?:{_AUXILIARY} )?{_ADVERBS}{_SEE}) {_ADVERBS}(?:at least "
    rf"|only |exactly )?(?:{_PRONOUN}|an? \w+ one)(?: of (?:them|those))?(?: {_VISIBLE})?(?: {_LOCATION})?"
    rf"|(?:it|that) (?:is|seems|looks) {_ADVERBS}(?:likely|probable|certain)"
    rf"|(?:(?:i|it) )?{_ADVERBS}(?:would |do |does |should |(?:am inclined|tend|have|am going) to )?{_BELIEVE} (?:so"
    rf"|like it|that way|to be(?: so| the case)?)|{_PRONOUN}(?: of them)?(?: {COPULA}| can be)? {_ADVERBS}{_VISIBLE}"
    rf"(?: {_LOCATION})?|(?:several|many|plenty|lots|two|three|four|five|a few|a (?:whole )?bunch) of them|several"
    r"|plenty|there (?:it is|they are)|right there(?: .*)?|right you are|that there is|that it (?:is|does)|confirmed"
    r"|present|positive|you bet|you betcha|you got it|y|uh huh|mm hmm|very much so|spot on|bingo|100"
    r"|(?:a|one) hundred percent|i can confirm(?: that| it)?|i agree|(?:as )?(?:plain|clear|large|big) as (?:day|life"
    r"|can be|crystal)|you (?:guessed|said|called) it|sure enough|by all means|guaranteed)"
)
_INTERJECTION = re.compile(
    rf"(?:{_CERTAINTY} ?)+(?:so|thing|is|does|are|do)?|correct|true|right|two|three|four|five|(?:quite )?a "
    rf"(?:few|couple|pair|lot)|lots|loads|(?:at least |more than |about |over )?(?:a dozen|dozens|one|two|three|half a "
    rf"dozen)(?<!^one)"
)
# A pronoun without an antecedent stands for the concept, and so does the omitted subject of a location.
_ANAPHOR = build_alternation("one it them him any some such a_pair a_few a_couple several plenty")
_IMPLIED_YES = re.compile(
    r"^(?:it|one|they|two|three|several|some|a (?:pair|few|couple|bunch|\w+ one))(?: of them)? (?:\w+ly )?"
    rf"(?:(?:{COPULA}|ha(?:s|ve) been) (?:\w+ly |right |just |half |partly )?(?:(?!taken)\w+(?:ing|ed|en|wn)\b"
    rf"|(?:worn|held|hung|stuck|cut|set|left|asleep)\b|there\b|{PREPOSITION})|ha(?:s|ve) (?:\w+ed|left)"
    r"|(?!is|was|has|shows|contains|depicts|features|looks|seems|appears)\w+s\b)|^(?:(?:right|just|\w+ly|half) )?"
    rf"(?:(?!the|this|there|it|is|look|thank)\w+ (?:up |down |out |away )?)?(?:{PREPOSITION}) (?:the|his|her|their) "
    rf"(?!.*{COPULA})|^(?:\w+ )?(?:top|bottom|upper|lower|far|dead) (?:left|right|cent)|\bin (?:plain|full) (?:sight"
    r"|view)|^(?:right )?in (?:front|back)$|^front and cent|(?<!not )\bmake (?:one|it|them) out|^that is "
    r"(?:\w+ly )?what (?:it|this|i|s?he|they"
    r"|the)\b|^s?he (?:is|does)$|^(?:there (?:is|are)|i see) (?:\w+ ){1,3}(?:pile|bunch|pair|couple|few|lot|heap"
    r"|stack|row)(?:e?s)?$|^(?:just|only) (?:the )?one\b|^there (?:it|they) \w+$|^it is the (?:\w+ )?(?:main|first"
    r"|thing|object|item|one|cent\w+|focus|focal|subject)\b|^an? (?:\w+ ){1,3}(?:one|of them)\b"
)
_OBJECT_PRONOUN = re.compile(
    rf"(?:{_SEE}|\b(?:got|must be|has to be|that is|wears?|holds?|rides?|carries|worn|there {COPULA}"
    rf"|(?:\w+ing|is|are) {PREPOSITION}|\w+ing)) (?:at least |more than |just |\w+ly )?(?:an? \w+ (?=one))?{_ANAPHOR}"
    rf"(?:$| (?:{PREPOSITION}|right|there|of them|too|straight|at once|\w+(?:ing|ed|ly))\b)|(?:^|{_SEE} )its "
)
_NEGATED_PRONOUN = re.compile(
    r"\b(?:not|cannot|never)\b (?:\w+ ){0,4}(?:one|any|anything|such)(?:$| (?:like|of the|of that|resembling"
    r"|matching|that|elsewhere|nearby|else|around|on|in|among|to be|either)\b)|\b(?:not|cannot|never)\b "
    rf"(?:\w+ ){{0,4}}{_SEE}(?:$| (?:one|it|them|that)\b)|\b(?:no|lacks any|without any) such\b|\b(?:lacks|without) "
    r"(?:one|any|it|them)$|\bnothing(?:$| like| of| that)|^nothing\b(?! is \w+\b(?<!visible)(?<!there))"
    r"|\beverything but$|\bnone\b(?! of the \w+ \w+ \w+ed)|\b(?:empty(?: handed)?|up (?:short|dry)|a blank|in vain"
    rf"|mistaken|against it|to no avail|without (?:success|luck|result))$|^not {PREPOSITION}|\b(?:of|for) any such\b"
    r"|\b(?:wrong|different|another) (?:image|picture|photo)|\bout of luck\b|\bno (?:luck|dice|sign|trace|match"
    r"|matches|hits?|results?|instances?)\b"
)
# These open any reply, so they mean yes only if no description follows.
_COURTESY = re.compile(rf"(?:sure|of course|certainly)\W+(?:the|this|in this) {IMAGE_NOUN}")
_IMPLIED_NO = re.compile(
    rf"^(?:only|just)\b(?! (?:the )?one)|\b(?:{_SEE}|{COPULA}) (?:only|just)\b(?! (?:one|a (?:bit|little)|too|left"
    rf"|\w+ed\b))|\bonly {_SEE}|\ball i (?:can )?see\b|\binstead\b|\bthe only (?:thing|object|item|fruit|animal)s?\b"
    r"|\bnothing else\b",
    re.MULTILINE,
)
_UNDECIDED = re.compile(
    build_alternation(
        r"no_way_(?:to|of) whether if maybe perhaps possibl[ye] equally might may_be could_be depends unclear unsure "
        r"uncertain ambiguous either_way not_(?:\w+_)?(?:sure|certain) (?:hard|difficult|impossible)_to "
        r"(?:cannot|not)_(?:\w+ly_)?(?:be_(?:sure|certain)|tell|say) ^sort_of kind_of(?=\W*$) too_(?:blurry|dark)"
    )
)
_PREAMBLE = re.compile(
    build_alternation(
        r"let_me let's let_us (?<!\w_)here_is i_(?:can|will|would)_(?:\w+_)?(?:help|describe|look|check|take|try) "
        r"happy_to glad_to to_determine question(?!_about)"
    )
)
_SENTENCE_END = re.compile(r"(?<=[.!?\n])")
_NEGATIVE_CUE = re.compile(
    build_alternation(r"not no never nobody neither none nothing nowhere cannot lacks? without doubts? missing")
)
_POSITIVE_CUE = re.compile(
    build_alternation(
        r"one two three several certain sure confident convinced positive visible present there_(?:is|are) case "
        r"(?:see|spot|spotted|found|has|have|shows|contains)_(?:it|them)"
    )
)
_FUNCTION_WORD = re.compile(
    rf"{_NEGATIVE_CUE.pattern}|{_POSITIVE_CUE.pattern}|{_CERTAINTY}|{_SEE}|{_BELIEVE}|{_AUXILIARY}|{_SUBJECT}"
    rf"|{IMAGE_NOUN}|\w+ly|"
    + build_alternation(
        r"a an the of in on at as to by for from so such any all least just only even far be been being should must "
        r"can tell here them my me eye eyes afraid pretty fairly rather able seen saw anywhere anything like kind sort "
        r"single about with completely sight way means oh well"
    )
)
_ABANDONED = (
    r"(?:wish|expect\w*|(?:love|like|want\w*|hoped|meant|close|glad|nice|easy|would be \w+) (?:\w+ )?to|(?:was|were) "
    r"(?:going|about|ready) to|nearly|almost "
    r"(?:said|answered)|tempt\w+|(?:instinct|impulse|guess|thought|answer|reaction) was|at first|initially)"
)
# "I nearly said yes, but" implies the opposite answer.
_ABANDONED_ANSWER = re.compile(
    rf"\b{_ABANDONED} (?:\w+ ){{0,4}}(?P<answer>yes|no)\W+(?:but|until|yet|however|then|(?:up)?on)\b"
)
_UNASSERTED_WORD = re.compile(
    r"\b(?:if|whether|unless|either|neither|nor|otherwise|maybe|perhaps|possibly|might|could be|may be|tempt\w+"
    rf"|{_ABANDONED}|expect|at first|(?:not|cannot|never) (?!need|have to|hesitate)(?:\w+ ){{0,3}}(?:say|answer|give"
    r"|with|a)|(?:sign|label|text) (?:\w+ )?(?:says|reads))\b"
)
# A yes or no about something else: "cars, yes, but no bicycles".
_OTHER_TOPIC = re.compile(
    r"(?<=\w), yes(?=; an? \w+, no\b)|^(?:\w+s|an? \w+), yes(?=[,;.].*\bno\b)|(?<=\w), yes(?=, but .*\bno\W*$)"
    r"|^yes(?=, i (?:checked|looked))|^no(?=, you are not\b)"
)
_INCONCLUSIVE_NEGATION = re.compile(
    r"\bnot (?:\w+ )?(?:sure|exactly|quite|clearly|obviously|many)$|^i (?:will|would) not$|not "
    r"(?:say|guess|identify(?: it)?)$"
)
# A condition such as "if a netbook counts" leaves its yes or no in force, unlike these.
_CONDITION = re.compile(r"if .*\b(?:were|was|had)\b|(?:had|were) |if (?:there|it|that|this) is (?!one)")


def read_polarities(text: str, name_pattern: re.Pattern[str]) -> set[Polarity]:
    """Returns the explicit answers in `text`, which is the output of `normalize_answer`."""
    if re.search(r"\byes,? (?:and|but also|(?:\w+, )?or \w+) no\b", text):
        return {"present", "absent"}
    parts = _FRAGMENT_END.split(_OTHER_TOPIC.sub("", text))
    polarities: set[Polarity] = set()
    is_conditional = has_other_antecedent = False
    for fragment, separator in zip(parts[::2], [*parts[1::2], ""], strict=True):
        is_conditional = is_conditional or bool(_CONDITION.match(fragment.lstrip()))
        is_field_name = separator == ":" and fragment.strip() in ("present", "found", "visible")
        if separator != "?" and not is_field_name and not is_conditional:
            # In "no, it shows apples, and there are three of them", the pronoun does not refer to the concept.
            polarity = _classify_fragment(fragment, allows_phrases=not (polarities and has_other_antecedent))
            if polarity:
                polarities.add(polarity)
            elif len(fragment.split()) > 1:
                has_other_antecedent = not name_pattern.search(fragment)
        is_conditional = is_conditional and separator == ","
    return polarities


def read_leading_polarity(text: str) -> Polarity | None:
    """Returns the answer that the first fragment of `text` gives."""
    fragment = _FRAGMENT_END.split(text, maxsplit=1)[0]
    return _classify_fragment(fragment) or ("present" if _INTERJECTION.fullmatch(_remove_fillers(fragment)) else None)


def read_implied_polarity(text: str) -> Polarity | None:
    """Returns the answer that `text` implies: "Certainly." is one, unless it only introduces the reply."""
    if _UNDECIDED.search(text) or _PREAMBLE.search(text) or _COURTESY.match(text):
        return None
    if abandoned := _ABANDONED_ANSWER.search(text):
        return "absent" if abandoned["answer"] == "yes" else "present"
    fragments = [_remove_fillers(fragment) for fragment in _FRAGMENT_END.split(text)[::2]]
    if _IMPLIED_NO.search(text) or any(map(_NEGATED_PRONOUN.search, fragments)):
        return "absent"
    if clause := next(filter(_OBJECT_PRONOUN.search, fragments), None):
        return "absent" if _NEGATIVE_CUE.search(clause) else "present"
    if any(map(_INTERJECTION.fullmatch, fragments)) or any(map(_implies_referent, fragments[:_MAX_OPENING_FRAGMENTS])):
        return "present"
    return next(filter(None, map(_classify_function_words, _SENTENCE_END.split(text))), None)


def _implies_referent(fragment: str) -> bool:
    is_remark = DISCOURSE.search(fragment) and not re.search(r"^(?:i|that is|it is the) | at (?:me|you)", fragment)
    return bool(_IMPLIED_YES.search(fragment)) and not is_remark


def _classify_function_words(sentence: str) -> Polarity | None:
    """A sentence without a noun of its own can only be about the question's: "the picture lacks one"."""
    fragment = _FRAGMENT_END.split(sentence, maxsplit=1)[0]
    words = re.findall(r"\w+", fragment)
    if not words or sentence.endswith("?") or not all(map(_FUNCTION_WORD.fullmatch, words)):
        return None
    if _NEGATIVE_CUE.search(fragment):
        is_undecided = re.search(r"\bnot (?:\w+ly|clear|sure|say)$|\bno (?:idea|answer)", fragment.strip())
        return None if is_undecided else "absent"
    return "present" if _POSITIVE_CUE.search(fragment) else None


def _remove_fillers(fragment: str) -> str:
    return " ".join(_FILLER.sub(" ", fragment[-_MAX_FRAGMENT_LENGTH:]).split())


def _classify_fragment(fragment: str, allows_phrases: bool = True) -> Polarity | None:
    if not (words := _remove_fillers(fragment)):
        return None
    for polarity, pattern in _WORD_PATTERNS.items():
        if match := pattern.search(words):
            is_conditional = re.search(r"\b(?:if|unless)\b(?! you)|\bmaybe\b", words[match.end() :])
            return None if is_conditional or _UNASSERTED_WORD.search(words[: match.start()]) else polarity
    if not allows_phrases or _INCONCLUSIVE_NEGATION.search(words):
        return None
    if _NO_PHRASE.fullmatch(words):
        return "absent"
    return "present" if _YES_PHRASE.fullmatch(words) and not re.search(r"\b(?:not|no)\b", words) else None
