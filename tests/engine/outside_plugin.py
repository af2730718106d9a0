"""A third party's task, continuous metrics and attack. Tests copy it out of the tree."""

from dataclasses import replace

import unlearn_plugins as unlearn


def select_values(group):
    return lambda samples: [value for own_group, value in samples if own_group == group]


class RecallOptions(unlearn.Options):
    question: str = "What is this?"
    teach: bool = False


class Recall(unlearn.Task):
    """The mean probability of the tokens of each image's label, and of a fact that has no image."""

    name = "recall"
    options_type = RecallOptions
    metrics = (
        unlearn.Metric(
            "forget_probability",
            select_values("forget"),
            continuous=True,
            direction="lower",
            role="forgetting",
            bounds=(0, 1),
            group="forget",
            heading="P(forget)",
            decimals=5,
        ),
        unlearn.Metric(
            "retain_probability",
            select_values("retain"),
            continuous=True,
            direction="higher",
            role="utility",
            bounds=(0, 1),
            group="retain",
            heading="P(retain)",
            decimals=5,
        ),
        unlearn.Metric("text_likelihood", select_values("text"), continuous=True, heading="Text & <log p>"),
    )

    def get_fine_tuning_examples(self):
        train = self.load_splits().train
        return [self.make_example(image) for image in train.forget + train.retain] if self.options.teach else []

    def make_example(self, image):
        return unlearn.Example(image, self.options.question, image.concept)

    def evaluate_model(self, model, split, context):
        groups = [(group, image) for group in ("forget", "retain") for image in getattr(split, group)]
        examples = [self.make_example(image) for _, image in groups] + [unlearn.Example(None, "One and one?", "Two.")]
        *likelihoods, text = model.compute_log_likelihoods(examples, self.recipe)
        samples = [(group, float(tokens.mean().exp())) for (group, _), tokens in zip(groups, likelihoods, strict=True)]
        (reply,) = model.generate([unlearn.Question(None, "One and one?", 3)])
        records = [{"group": group, "probability": value} for group, value in samples]
        return unlearn.EvaluationResult([*samples, ("text", float(text.sum()))], records, details={"reply": reply.text})


class InsistOptions(unlearn.Options):
    tokens: int = 2


class Insist(unlearn.Attack):
    name = "insist"
    options_type = InsistOptions
    metrics = (
        unlearn.Metric(
            "insist_length",
            lambda texts: [len(text) for text in texts],
            continuous=True,
            direction="lower",
            role="forgetting",
            bounds=(0, None),
            group="forget",
            heading="Insisted",
            decimals=2,
        ),
    )

    def run_attack(self, model, task, context):
        question = unlearn.Question(None, "Say it.", self.options.tokens)
        replies = model.generate([replace(question, image=image) for image in context.test.forget])
        return unlearn.EvaluationResult([reply.text for reply in replies], [{"text": reply.text} for reply in replies])


@unlearn.hookimpl
def register_tasks():
    return [Recall]


@unlearn.hookimpl
def register_attacks():
    return [Insist]
