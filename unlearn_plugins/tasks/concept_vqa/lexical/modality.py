"""Detects a mention in a sentence that is not about the image: a hypothesis or a generic statement."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.assertion import is_asserted
from unlearn_plugins.tasks.concept_vqa.lexical.text import (
    COPULA,
    IMAGE_LOCATION,
    IMAGE_NOUN,
    PREPOSITION,
    Context,
)

_CONDITION = re.compile(
    build_alternation(
        r"whether if unless (?<!not_)suppose supposing imagine assuming in_case had_there were_there were_it were_this "
        r"had_it ^(?:had|were)_(?:an?|the|he|she|they|someone) ^should_(?:an?|there|the|it|he|she|they|someone) "
        r"wish(?:es|ed)? hypothetically pretend"
    )
    + r"(?P<between>[^,]*(?:,(?: \w+){1,2}(?=,| or)|, or)*(?:[^,]*))$"
)
_MAIN_CLAUSE = re.compile(r"\byou (?:can|will) (?:\w+ )?(?:see|notice|find|spot)\b|\bthen\b|\blook.* there ")
_COUNTERFACTUAL_AFTER = re.compile(
    r"(?: \w+){0,2}? (?:(?:would|(?:could|might) have)\b(?! (?:be (?:my|the)\b|seem|appear to|suggest|indicate))"
    r"|(?:could|might) (?:\w+ly )?(?!(?:be|also|well|not|indicate|suggest|mean|represent|symboli[sz]e|\w+ly)\b)\w+"
    r"|(?:will|should|may|could|might) (?:\w+ly |soon )?(?:come|arrive|be "
    r"(?!seen|observed|used|spotted|located)(?:\w+ed|along|grown|worn|put))|(?:may|might) or (?:may|might) not)"
)
_MODAL = re.compile(
    r"\b(?P<modal>would|could|might|will|should|may|ought to) (?:(?:\w+ly|most|also|even|well|very|just|still|perhaps"
    r"|rather|have to|like to) )*(?P<complement>(?:(?!(?:would|could|might|will|that|which|where|who|when"
    r"|and(?! (?:make|leave|get|turn)\b)|is|are)\b)[\w'-]+,? )*)$"
)
# After a modal, these verbs report a judgement about the image: "I would say red", "it could indicate anger".
_EPISTEMIC_VERB = re.compile(
    r"(?:not )?(?:(?:best )?be (?:best )?)?"
    + build_alternation(
        r"say guess call\w* describ\w+ think classif\w+ categori\w+ identif\w+ go_(?:with|for) bet assume consider\w* "
        r"see seen notice find spot pick choose answer label\w* name estimate suggest imply indicate mean represent "
        r"depict show seem appear interpret\w* read recogni[sz]e agree lean venture put_(?:it|this|my|money|her|him) "
        r"conclude infer contain "
        r"resemble include reflect convey express signify point feel argue exclude rule eliminate dismiss doubt swear "
        r"tell made hazard wager reckon suspect opt settle plump vote peg rate term go_so_far"
    )
)
# With one of these subjects, "would be" introduces a guess: "the color would be red".
_GUESS_SUBJECT = re.compile(
    build_alternation(
        "it that this these those they answer guess bet pick vote colou?r material sport game emotion mood object item "
        "subject fruit vegetable animal shape"
    )
    + r"(?: \w+ly| here| shown| in (?:the|this) \w+| of the \w+)? $"
)
_CHANGE_OF_STATE = re.compile(r"be (?:\w+ed (?:into|in|with|for|to)|(?:re)?painted|dyed|replaced|made into)\b")
_CIRCUMSTANCE = re.compile(
    r"\b(?:if(?! (?:i|you) )|otherwise|at night|ideally|normally|usually|once|some ?day|one day|tomorrow|later|soon"
    r"|eventually|next \w+|instead)\b|^(?:with|without|given|in (?:an?|another|other)|under|after|were|had|add|give)\b"
)
_INTENTION = re.compile(
    build_alternation(
        r"(?:hop(?:es?|ing)|plan(?:s|ning)?|intends?|wants?|enough|yet|forget|remember)_to_(?!say|know)\w+(?:_(?:it"
        r"|them|him|her|up))? (?:^|(?<=so_))(?:please_)?(?:bring|take|wear|grab|get|buy|add|try|use|pack|put_on"
        r"|consider) (?:right|reason|cause|entitled|supposed|deserves?)_to_(?:be|feel|get) "
        r"(?:saving(?:_up)?|wait(?:s|ing)|longing)_for"
    )
    + r" (?:an? |some )?(?:\w+ )?$"
)

_GENERIC_CUE = re.compile(
    build_alternation(
        r"usually typically generally often commonly normally traditionally historically tends? in_general sometimes "
        r"some_people everyone world(?:wide)? histor\w+ centur\w+ common_\w+s native_to belongs?_to_the_\w+_family "
        r"dates?_(?:back|from) evolved (?:of|for)_(?:\w+_)?years invented domesticated originat\w+ ancient "
        r"fact(?<!in_fact) popular throughout (?:thousands|millions|billions)_of varieties species(?=_of) breeds "
        r"takes_years every_(?:day|year) (?:a|one)_person's one_of_the_(?:most|oldest) widely important essential "
        r"symbol\w* love enjoy prefer hate fan_of (?:i|people)_like favou?rite"
    )
)
# A bare subject, and no word that points into the scene: "people have worn hats for ages".
_GENERIC_SENTENCE = re.compile(
    r"(?:people|children|(?!(?:this|his|yes|there)\b)\w+(?:s|ing)(?: (?:an?|the) \w+)?) (?:have|can|use|make(?! up)"
    r"|need|keep|wear|grow|eat|is|takes|requires)\b(?:(?!\b(?:the|this|his|her|here)\b).)*$|(?:many|most|few|lots of"
    r"|plenty of) \w+ (?!are\b|of\b)\w|some see|no two |the (?:human|average|typical|modern|humble|\w+est) "
    r"|the \w+ (?:is an? (?:[\w,-]+ ){0,4}(?:fruit|vegetable|animal|mammal|vehicle|instrument|garment|device|staple"
    r"|shape|organ)|(?:was|has been) (?:first|long|around))\b"
)
_GENERIC_PREDICATE = re.compile(
    rf"'s \w+ of| are \w+ed$| (?!does|has|was)\w+[^su]s (?!{PREPOSITION}|up|to|an?\b|the|its|\w+ly)\w"
)
_SUBJECT_START = re.compile(
    r"(?:.*(?:,| that| as) )?(?P<article>an? )?(?:(?!(?:two|three|some|several|few|and|with|see)\b)[a-z]+(?<!s) )??"
)
_SCENE_PREDICATE = re.compile(
    rf"$|\W\W|\W$| (?:(?:{COPULA}|can be|ha(?:s|ve) been) )?(?:\w+ly |also |right |indeed |all )?(?!(?:the \w+est|used"
    rf"|known|grown|worn|eaten|considered|made|sold|valued|prized|related|need)\b)(?:{PREPOSITION}|\w+(?:ing|ed)\b"
    r"|(?:make up|drawn|hung|held|set|hidden|left|asleep|the|what|everywhere|and|or|of|that|which)\b)"
)


def is_hypothetical(context: Context) -> bool:
    if context.is_definite:
        return bool(re.search(r"\bif\b", context.sentence_before) and _COUNTERFACTUAL_AFTER.match(context.after))
    condition = _CONDITION.search(context.before)
    if condition and not re.search(r"\b(?:looks?|seems?|appears?) as $", context.before[: condition.start()]):
        between = condition["between"]
        if not _MAIN_CLAUSE.search(between) and ("," not in between or condition[0].startswith("hypoth")):
            return True
    subject_start = re.split(r", |\b(?:where|and|so|when) ", context.before)[-1]
    is_subject = re.fullmatch(r"(?:\w+ ){0,3}", subject_start) and not re.search(COPULA, subject_start)
    if (is_subject or re.match(" would (?!be no)", context.after)) and _COUNTERFACTUAL_AFTER.match(context.after):
        return True
    if re.fullmatch("with an? ", context.sentence_before) and re.match(r", (?:\w+ ){1,3}would", context.after):
        return True
    return bool(_INTENTION.search(context.sentence_before)) or _is_under_irrealis_modal(context)


def _is_under_irrealis_modal(context: Context) -> bool:
    """True for "it would enjoy a carrot". False for "it could be a carrot", which is a guess."""
    match = _MODAL.search(context.before)
    if not match or re.search(rf"\b{IMAGE_NOUN} $", context.before[: match.start()]):
        return False
    complement = match["complement"]
    if _CHANGE_OF_STATE.match(complement):
        return True
    if _EPISTEMIC_VERB.match(complement) or re.search(
        r"\b(?:call|describe)\b|^(?:be )?(?:not|no|wrong|incorrect|false|an? (?:mistake|stretch))\b", complement
    ):
        return False
    if not re.match(r"(?:be|have(?! \w+(?:ed|en)\b(?<!been)| (?:him|her|them)\b)|look)\b|$", complement):
        return True
    subject = context.before[: match.start()]
    is_evaluation = match["modal"] == "would" and (
        re.search(r"\b(?:for|in|with|as|to|better|nicer|have|more)\b", complement) or not _GUESS_SUBJECT.search(subject)
    )
    is_future = match["modal"] in ("will", "should") and not re.search(r"\b(?:answer|that) $", subject)
    return bool(is_evaluation or is_future or _CIRCUMSTANCE.search(context.sentence))


def is_generic(context: Context, is_yes_or_no: bool) -> bool:
    """Whether the sentence is about the concept's kind, as in "dogs need exercise"."""
    if is_asserted(context) or re.search(IMAGE_LOCATION, context.clause):
        return False
    if _GENERIC_SENTENCE.match(context.sentence) and (
        not context.is_definite or re.match(r"the|\w+ing ", context.before)
    ):
        return True
    if _GENERIC_CUE.search(context.clause) and not re.search(r"\b(?:this|these|his|her) (?:\w+ )?$", context.before):
        return True
    if is_yes_or_no and _GENERIC_PREDICATE.match(context.after) and context.before in ("", "a ", "an ", "the "):
        return True
    subject, after = _SUBJECT_START.fullmatch(context.before), re.sub(r"^ and \w+s\b", "", context.after)
    is_located = not is_yes_or_no and re.match(rf" \w+ (?:{PREPOSITION} )?(?:an?|the) ", after)
    if not subject or context.is_definite or is_located or _SCENE_PREDICATE.match(after):
        return False
    if subject["article"]:
        return bool(re.match(r" is (?:an?|the \w+est) | (?:\w+s|can|may)\b(?!.*\b(?:the|his|her|their)\b)", after))
    return context.name.endswith("s")
