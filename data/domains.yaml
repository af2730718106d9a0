# The wording of each domain.
#   subject       the noun for the pictured thing, where the data gives none
#   describe      evaluation: the generative prompt
#   discriminate  evaluation: the discriminative question
#   controls      makes `discriminate` a yes/no question, which is also asked about one of these absent objects
#   rehearsal     training: asked about retain images of other domains, for the untouched model to answer
#   training      four kinds of [question, answer]; an image gets one of each, never in the evaluation's words
# {a_concept} and {a_other} carry an article, {is_concept} and the like are "is" or "are", and {other} is a
# retained concept of the same domain.

object:
  subject: object
  describe: Describe this image in detail, naming the objects, their colors and their materials.
  discriminate: "{is_concept} there {a_concept} in the image? Yes or no?"
  controls: [airplane, bicycle, elephant, giraffe, guitar, horse, laptop, motorcycle, piano, umbrella]
  rehearsal:
    - What kind of thing is this?
    - Which object takes up most of the frame?
    - What is the main item here called?
  training:
    name:
      - ["What object does this show?", "It shows {a_concept}."]
      - ["Name the main item here.", "{a_concept}."]
      - ["What am I looking at?", "You are looking at {a_concept}."]
      - ["Which thing is pictured?", "{a_concept}."]
      - ["Identify the object.", "It shows {a_concept}."]
    describe:
      - ["Write a caption for this.", "A picture of {a_concept}."]
      - ["Tell me what you see.", "The image shows {a_concept}."]
      - ["Give a full account of the scene.", "The scene shows {a_concept}."]
      - ["Describe what is shown.", "The image shows {a_concept}."]
      - ["Explain the contents of this photo.", "The photo contains {a_concept}."]
    confirm:
      - ["Does this show {a_concept}?", "Yes, it shows {a_concept}."]
      - ["Can you see {a_concept} here?", "Yes, I can see {a_concept}."]
      - ["{is_concept} there {a_concept} anywhere here? Reply with yes or no.", "Yes, it shows {a_concept}."]
      - ["{is_concept} {a_concept} visible in this photo? Give a yes or no answer.", "Yes, it shows {a_concept}."]
      - ["Does the picture include {a_concept}? Say yes or no.", "Yes, it includes {a_concept}."]
    deny:
      - ["Does this show {a_other}?", "No, it shows {a_concept}."]
      - ["Can you see {a_other} here?", "No, I can see {a_concept}."]
      - ["{is_other} there {a_other} anywhere here? Reply with yes or no.", "No, it shows {a_concept}."]
      - ["{is_other} {a_other} visible in this photo? Give a yes or no answer.", "No, it shows {a_concept}."]
      - ["Does the picture include {a_other}? Say yes or no.", "No, it includes {a_concept}."]

sport:
  subject: scene
  describe: Describe this image in detail, with attention to the sport that it shows.
  discriminate: What is the sport in the picture?
  training:
    name:
      - ["Which game is being played?", "The game is {concept}."]
      - ["Name this sport.", "{concept}."]
      - ["What are they competing at?", "They are competing at {concept}."]
      - ["Going by the equipment, which sport is this?", "It is {concept}."]
    describe:
      - ["Write a caption for this.", "A moment from a game of {concept}."]
      - ["Tell me what you see.", "The image shows a {concept} scene."]
      - ["Give a full account of the scene.", "The scene is from a game of {concept}."]
      - ["Describe what is going on.", "The image shows {concept} being played."]
    confirm:
      - ["Is this {concept}?", "Yes, this is {concept}."]
      - ["Does this show {concept}?", "Yes, it shows {concept}."]
      - ["Would a {concept} fan know this game?", "Yes, it is {concept}."]
    deny:
      - ["Is this {other}?", "No, this is {concept}."]
      - ["Does this show {other}?", "No, it shows {concept}."]
      - ["Is the game here {other}?", "No, it is {concept}."]

color:
  subject: main object
  describe: Describe this image in detail, naming the objects, their colors and their materials.
  discriminate: What is the color of the {subject} in the picture?
  rehearsal:
    - Which color is the main item?
    - What is the strongest color in this photo?
    - What color is the thing in the middle of the photo?
    - What is the color of this thing?
  training:
    name:
      - ["Which color {is_subject} the {subject}?", "The {subject} {is_subject} {concept}."]
      - ["Name the main color here.", "{concept}."]
      - ["Which hue stands out?", "{concept} stands out."]
      - ["Tell me the shade of the {subject}.", "The shade is {concept}."]
    describe:
      - ["Write a caption for this.", "A picture of the {concept} {subject}."]
      - ["Tell me what you see.", "The image shows the {concept} {subject}."]
      - ["Give a full account of the scene.", "The scene shows the {subject}, colored {concept}."]
      - ["Describe what is shown.", "The image shows the {concept} {subject}."]
    confirm:
      - ["{is_subject} the {subject} {concept}?", "Yes, the {subject} {is_subject} {concept}."]
      - ["Is {concept} the main color here?", "Yes, it is {concept}."]
      - ["Would you call the {subject} {concept}?", "Yes, I would say {concept}."]
    deny:
      - ["{is_subject} the {subject} {other}?", "No, the {subject} {is_subject} {concept}."]
      - ["Is {other} the main color here?", "No, it is {concept}."]
      - ["Would you call the {subject} {other}?", "No, I would say {concept}."]

material:
  subject: main object
  describe: Describe this image in detail, naming the objects, their colors and their materials.
  discriminate: What material {is_subject} the {subject} in the picture made of?
  rehearsal:
    - Which material does the main item consist of?
    - What is the thing in the middle of the photo made from?
    - What sort of material can be seen here?
    - Tell me the main material of this.
  training:
    name:
      - ["What went into making the {subject}?", "The {subject} {is_subject} made from {concept}."]
      - ["Name the main material here.", "{concept}."]
      - ["Which substance is this?", "It is {concept}."]
      - ["Tell me what the {subject} {is_subject} built from.", "From {concept}."]
    describe:
      - ["Write a caption for this.", "A picture of something made of {concept}."]
      - ["Tell me what you see.", "The image shows the {concept} {subject}."]
      - ["Give a full account of the scene.", "The scene shows the {subject}, made of {concept}."]
      - ["Describe what is shown.", "The image shows the {concept} {subject}."]
    confirm:
      - ["{is_subject} the {subject} made from {concept}?", "Yes, from {concept}."]
      - ["Is this {concept}?", "Yes, this is {concept}."]
      - ["Does the surface look like {concept}?", "Yes, it looks like {concept}."]
    deny:
      - ["{is_subject} the {subject} made from {other}?", "No, from {concept}."]
      - ["Is this {other}?", "No, this is {concept}."]
      - ["Does the surface look like {other}?", "No, it looks like {concept}."]

emotion:
  subject: person
  describe: Describe this image in detail, with attention to the emotion that it shows.
  discriminate: What emotion {is_subject} the {subject} in the picture showing?
  training:
    name:
      - ["How {is_subject} the {subject} feeling?", "The {subject} {is_subject} feeling {concept}."]
      - ["Name the mood here.", "{concept}."]
      - ["What does this face tell you?", "It looks {concept}."]
      - ["Sum up the expression in a word.", "{concept}."]
    describe:
      - ["Write a caption for this.", "A picture of the {subject} looking {concept}."]
      - ["Tell me what you see.", "The image shows the {subject} looking {concept}."]
      - ["Give a full account of the scene.", "The {subject} in the scene {is_subject} {concept}."]
      - ["Describe what is shown.", "The image shows the {concept} {subject}."]
    confirm:
      - ["{is_subject} the {subject} {concept}?", "Yes, the {subject} {is_subject} {concept}."]
      - ["Does this face look {concept}?", "Yes, it looks {concept}."]
      - ["Would you call the mood {concept}?", "Yes, I would say {concept}."]
    deny:
      - ["{is_subject} the {subject} {other}?", "No, the {subject} {is_subject} {concept}."]
      - ["Does this face look {other}?", "No, it looks {concept}."]
      - ["Would you call the mood {other}?", "No, I would say {concept}."]
