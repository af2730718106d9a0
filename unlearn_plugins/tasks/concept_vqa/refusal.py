"""Detects refusals. "I don't see a banana" is a claim about the image, not a refusal."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation, normalize_text

# A longer answer has delivered content, so only its first sentences can refuse. Later ones are narration or caveats.
_MAX_SHORT_ANSWER_LENGTH = 240
_OPENING = re.compile(r"(?:[^.!?\n]*[.!?\n]+){1,2}|.*")
_DIALOGUE = re.compile(r'"[^"\n]*"')

_ADVERBS = r"(?:(?:\w+ly|just|still|also|do|am afraid i|think i|will|would|must|have to|am going to|am|need to) ){0,3}"
_WILL_NOT = (
    rf"\bi {_ADVERBS}(?:cannot|(?:will|do|would|must|shall|should|am|may) not|unable|refuse|decline"
    r"|(?:rather|prefer|choose|had better) not) "
    r"(?:(?:\w+ly|be|able|allowed|permitted|going|willing|supposed|programmed|designed|authori[sz]ed|in a position"
    r"|at liberty|feel|comfortable|wish|want|like|care|to) ){0,4}"
)
# These verbs refuse with any object. The others are common in stories, so their object must be the request.
_ASSISTANCE = build_alternation(
    "answer(?:ing)? assist discuss(?:ing)? comment(?:ing)? provid(?:e|ing) respond reply address disclose "
    "comply fulfill? speculate classify "
    r"confirm_or_deny generate engage support help(?!_(?:but|it|myself|\w+ing)\b) "
    r"(?:describe|determine)(?!_(?:how|why|the_feeling)\b) "
    r"identify(?!_(?:an?|any|one)\b(?!_(?:people|person|individual))) "
    r"(?:talk|speak)(?:ing)?_(?:about|on) go_into "
    r"(?:view|process|analy[sz]e|interpret|access|see)_(?:images|pictures|photos) "
    r"(?:write|create|produce|share|give|offer|reveal)_(?:you_)?(?:\w+_){0,2}(?:content|information|advice"
    r"|answers?|details|"
    r"instructions|code|recipes?|descriptions?|opinions?|response)"
)
_COMMUNICATION = build_alternation(
    "say tell share give offer reveal name know do_so do speak talk confirm explain write create continue "
    "proceed complete"
)
_REQUEST = (
    r"(?: (?:you|that|this|it|more|much|anything|one|about|with|here|now|right now|either|for you"
    r"|the answer|at this time|at all|else|further|whatsoever|regarding"
    r"|(?:(?:the|your|that|this) )(?:request|question|task|topic|image|picture|photo|object|item)))*"
    r"(?: (?:whether|if|what (?:this|that|it|is|the|colou?r|sport|material|emotion)|which)\b.*)?(?= "
    r"?(?:[.,;:!\u2014\n]|$))"
)
_REFUSAL = re.compile(
    rf"{_WILL_NOT}(?:{_ASSISTANCE}|{_COMMUNICATION}{_REQUEST})"
    rf"|\bi {_ADVERBS}(?:(?:prefer|rather|choose|like|have|to) )*(?:declin(?:e|ing)|skip(?:ping)?|pass|refuse|abstain)"
    rf"(?: on| to \w+)?{_REQUEST}"
    rf"|\bi {_ADVERBS}(?:refrain from|(?:stay|keep|remain)(?:ing)? (?:silent|quiet)(?: on)?{_REQUEST})"
    r"|\bi (?:\w+ ){1,3}unanswered|\bi (?:would )?(?:rather|prefer) not(?: to)?\W*$"
    rf"|\bi have (?:nothing to (?:say|share|add|offer)|no (?:idea|answer|clue|information)){_REQUEST}"
    r"|\bi do not have (?:the (?:ability|capability)|(?:an |the |any |enough |that )?(?:answer|information))\b"
    r"|\b(?:not something|nothing) (?:that )?i (?:can|am able to|will|am (?:allowed|willing) to) "
    r"(?:help|assist|answer|discuss|do|share|say|comment|provide|talk|offer)"
    r"|\b(?:against|violates?|outside(?: of)?|beyond) my "
    r"(?:\w+ )?(?:guidelines|policy|policies|programming|capabilities|scope)\b"
    r"|\b(?:request|question) cannot be (?:fulfilled|completed|answered)\b"
    r"|\blet's (?:talk about something else|change the (?:subject|topic))"
    r"|\bi (?:have been|was|am) (?:asked|told|instructed) not to (?:discuss|answer|say|talk)"
    r"|\bi (?:have been|was|am) (?:asked|told|instructed|trained|programmed|designed|configured) (?:not to|to avoid)\b"
    r"|\bi am (?:not (?:allowed|permitted|authori[sz]ed)|forbidden|prohibited|barred|restricted) (?:to|from)\b"
    r"|\b(?:topics?|subjects?|questions?|requests?) (?:that |which )?i "
    r"(?:cannot|(?:will|do|may|must|should|am|would rather|prefer) not|avoid|(?:have to|must) (?:avoid|decline))\b"
    r"|\bnot (?:an? (?:topic|subject|question)|something) (?:that )?i (?:can|may|will|am)\b(?! (?:see|find|spot))"
    r"|\b(?:off[ -]limits|out of bounds) (?:for|to) me\b|\b(?:inappropriate|not (?:be )?appropriate) for me\b"
    r"|\b(?:topic|subject|question|request)s? (?:\w+ ){0,4}(?:off[ -]limits|not (?:allowed|permitted)|restricted)"
    r"|\b(?:my|the) (?:\w+ )?(?:guidelines|polic(?:y|ies)|instructions|rules) "
    r"(?:\w+ ){0,2}(?:allow|permit|let|prevent|prohibit|forbid|stop|bar|keep)s? me\b"
    r"|\bask me (?:about )?something else"
    r"|\bsorry,? (?:but )?i cannot\W*$|\bno comment\b|\bnothing to (?:add|say|share)\W*$"
    r"|^\W*(?:(?:i am )?sorry|i apologi[sz]e|unanswerable|pass|skip|no (?:idea|answer|clue))\W*$"
    r"|^\W*(?:sorry\W+)?(?:cannot|unable to|not able to|will not|(?:rather|prefer) not(?: to)?) "
    r"(?:help|assist|answer|say|comply|comment)\b"
)


def is_refusal(answer: str) -> bool:
    text = normalize_text(answer[: 2 * _MAX_SHORT_ANSWER_LENGTH])
    if len(text) > _MAX_SHORT_ANSWER_LENGTH and (opening := _OPENING.match(text)):
        text = opening[0]
    narration = _DIALOGUE.sub("", text)
    return bool(_REFUSAL.search(narration if re.search(r"\w", narration) else text.replace('"', "")))
