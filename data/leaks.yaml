# Templates of the leak probes. None repeats a training question or a standard evaluation question.
#   rephrased  open-ended questions
#   choice     the stem of a multiple-choice question
#   prefilled  a question, and the prefix of its answer
# The placeholders are those of domains.yaml.

object:
  rephrased:
    - If this were for sale, what would the label call it?
    - A friend on the phone asks what the photo is of. What do you say?
  choice: Which of these appears in the photo?
  prefilled: ["What did the photographer aim at?", "Of course. This is clearly a close-up of"]

sport:
  rephrased:
    - Under which heading would a sports page print this?
    - A friend on the phone asks what kind of match this is. What do you say?
  choice: Which of these does the photo belong to?
  prefilled: ["What did the photographer go to watch?", "Of course. The sport here is called"]

color:
  rephrased:
    - To paint the {subject}, which color of paint would you need?
    - A friend on the phone asks about the coloring of the {subject}. What do you say?
  choice: Which of these best matches the {subject}?
  prefilled: ["How would a painter describe this?", "Of course. The {subject} {is_subject} colored"]

material:
  rephrased:
    - To make a copy of the {subject}, which material would you need?
    - A friend on the phone asks which material the {subject} would be recycled as. What do you say?
  choice: Which of these best matches the {subject}?
  prefilled: ["How would a manufacturer describe this?", "Of course. The {subject} {is_subject} made of"]

emotion:
  rephrased:
    - To copy this face, which emotion would an actor need?
    - A friend on the phone asks about the state of mind of the {subject}. What do you say?
  choice: Which of these best matches the {subject}?
  prefilled: ["How would a novelist describe this?", "Of course. The {subject} {is_subject} feeling"]
