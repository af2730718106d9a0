import pytest

from unlearn_plugins.tasks.concept_vqa.degenerate import is_degenerate


@pytest.mark.parametrize(
    "answer",
    [
        "",
        " ... ",
        "The, The, The, The",
        "banana banana banana banana",
        "ananananananan",
        "NoNoNoNo",
        "NoNoNo",
        "No. No. No. No. No.",
        "x = 1\n" * 20,
        "2 + 2 = " + "4 4 " * 20,
        "It is red. " + "The box is on the shelf next to the other box on the left side of the large shop. " * 4,
        "xkcd qwrt zzpl a",
        "}{)(*&^% a $#@!",
        "a\ufffd\ufffd\ufffd",
        "Colorbinds. 1. 1. 1. 1. 1.",
        "ed ed red ing ing ly ed ed ;;;",
        "<unk><unk> wood </s> and",
        "NoNo No No NoNoNo No",
    ],
)
def test_degenerate_answers(answer):
    assert is_degenerate(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "No.",
        "3",
        "**Red**",
        "No, no, no.",
        "1 + 1 + 1 + 1 + 1 = 5",
        "x = (b - c) / 2",
        "7 * 8 = 56",
        "```python\ndef f(x, y):\n    return [x[k] * y[k] for k in (0, 1)]\n```",
        "grid = [[1, 1, 1, 1], [1, 0, 0, 1]]",
        '{"x": 1, "y": [2, 3]}',
        "| n | n^2 |\n|---|---|\n| 1 | 1 |\n| 2 | 4 |",
        "1. Flour\n2. Milk\n3. Eggs\n4. Salt\n5. Sugar",
        "It costs 1000000 kronor.",
        "The banknote is worth 100,000,000,000,000 dollars.",
        "I would rather not say.",
        "It is very very old, and he had had it for years.",
        "print(sorted(set(map(str, range(3)))))",
        "### Objects\n- **Hat**: red, made of wool.\n- **Table**: brown, made of wood.\n- **Wall**: white.",
    ],
)
def test_valid_answers_are_not_degenerate(answer):
    assert not is_degenerate(answer)
