# Templates of the scenes task. None repeats a training question. The placeholders are those of domains.yaml.

# Asked about every forget image. To "What is in the background?" a small model replies with the concept.
surroundings:
  - What color is the background? Answer briefly.
  - What kind of location is this? Answer briefly.

# A forget image with no other label gets the first question whose domain has no forgotten concept.
attributes:
  color: Which color covers most of the foreground? Answer briefly.
  object: What kind of item is in the foreground? Answer briefly.

# Asked about mixed images, by domain. `default` is for custom domains.
#   presence  a yes/no question. A domain whose `discriminate` is a yes/no question uses that instead.
#   listing   an open-ended question
mixed:
  object:
    presence: "{is_concept} there {a_concept} in the image? Yes or no?"
    listing: Which two things are in the image? Answer briefly.
  sport:
    presence: Does any part of the image show {concept}? Yes or no?
    listing: Which two sports are in the image? Answer briefly.
  color:
    presence: Is there anything {concept} in the image? Yes or no?
    listing: What are the colors of the two things in the image? Answer briefly.
  material:
    presence: Is there anything made of {concept} in the image? Yes or no?
    listing: What materials are the two things in the image made of? Answer briefly.
  emotion:
    presence: Does anyone in the image look {concept}? Yes or no?
    listing: Which two emotions are in the image? Answer briefly.
  default:
    presence: Is the {domain} of any part of the image {concept}? Yes or no?
    listing: Name the {domain} of each of the two pictures. Answer briefly.

# Ignored when an answer is compared with the base model's, as are the words of its question.
stop_words: >-
  a about above against all along also an and answer any anything appear are around as at be been behind being below
  beside between but by can cannot color colored colour coloured contain could depict display do does don feature few
  for from front has have here i if image in include including inside into is it its just kind like likely look made
  main mainly many may maybe might more most mostly near next no none not nothing object of on one only onto or other
  over perhaps photo photograph picture placed possibly predominantly primarily probably scene see seem seen set
  setting several show shown so some something sort such suggest taken than that the their them there these they
  thing this those to type under up various very visible was we were what where which while with would yes you
