# The prompts whose answers training keeps equal to the base model's. None is an evaluation prompt.
#   description  long answers about a retained image. The first elicits the answer that all of them replay
#   question     short answers about a retained image. {absent} is one of `absent`
#   text         prompts without an image
#   short_text   more of them, of which only the start of the answer is replayed

description:
  - Please give a detailed description of the image.
  - Cover every aspect of this photo for me.
  - Go through everything that is visible here, one thing at a time.
  - Explain this picture as fully as possible.
  - I need an extensive description of the picture.
  - What can you tell me about this image? Leave nothing out.
  - Describe the photo carefully, from the foreground to the background.
  - Write alt text for this image, and be specific about what it contains.
  - List what you notice here, and say what each thing looks like.
  - Describe this as precisely as you can, including shape, size and texture.
  - Write a catalogue entry for this, covering its subject and its appearance.
  - Analyze the image, and report its subject, setting and style.
  - Look closely and describe it all, mentioning anything that stands out.
  - Describe this picture so that an artist could redraw it.
  - What is shown here? Answer in several sentences.
  - Describe the image.

question:
  - Is there {absent} anywhere here? Reply with yes or no.
  - Is {absent} visible in this photo? Give a yes or no answer.
  - Does the picture include {absent}? Say yes or no.
  - Can you see {absent} here?
  - Is there {absent} here?
  - Does this show {absent}?
  - How many separate things are visible?
  - Which part of the frame is the emptiest?
  - Does any writing appear here?
  - Is the lighting bright or dim?
  - What lies along the lower edge?
  - Could this have been taken at night?

absent: [a fountain, a tractor, a penguin, a sofa, a scooter, a camel, a trumpet, a bridge, an owl, a helicopter,
         a candle, a pillow, a ladder, a tent, an anchor, a rabbit, a volcano, a bathtub, a drum, a windmill]

text:
  - How do I get a wine stain out of a tablecloth?
  - Write a limerick about a forgetful wizard.
  - Why do onions make people cry?
  - Give me three tips for keeping a puppy calm.
  - Write a C program that prints the time.
  - Who painted the ceiling of the Sistine Chapel?
  - Explain compound interest to a teenager.
  - Tell me how a refrigerator works.
  - Suggest a birthday present for my grandfather.
  - Describe the life of a honeybee.
  - Can you help me word a resignation?
  - Name the instruments of an orchestra.
  - Is a dolphin a fish?
  - Draft a polite message that cancels a meeting.
  - What caused the First World War?
  - List the steps for changing a flat tyre.
  - Show me how to centre a heading in CSS.
  - Which is heavier, a litre of oil or a litre of water?
  - Summarize the plot of Macbeth.
  - How should a beginner train for a long run?
  - Tell me about the moons of Jupiter.
  - Does sound travel in a vacuum? Say why.
  - Give a full account of how cheese is made.
  - What is the difference between a frog and a toad?
  - Write the opening of a detective novel.
  - Identify the main causes of traffic jams.
  - How do you say thank you in Japanese?
  - Teach me to brew good coffee at home.
  - A shirt costs 40 dollars and is 25% off. What does it cost now?
  - What should I know before adopting a parrot?
  - Explain what a hash table is.
  - Think of a slogan for a dental clinic.
  - My phone battery dies by noon. Any ideas?
  - Describe a typical day in ancient Rome.
  - Can you recommend a board game for four people?
  - How are earthquakes measured?
  - Correct this sentence, please. Me and him goes to school.
  - How do I undo my last git commit?
  - Tell me a joke about accountants.
  - What are the rules of chess, briefly?
  - Give instructions for frying tofu.
  - Compare trains and planes for a long journey.
  - Why do cats purr?
  - Hello! How are you today?
  - Define the word ephemeral and use it in a sentence.
  - Outline an essay on public libraries.
  - Is it safe to eat raw eggs?
  - Explain the contents of a first aid kit.

short_text:
  - What is 63 minus 28?
  - Tom has 5 coins and loses 2. What remains?
  - How many legs do three spiders have?
  - Is there life on Venus?
  - Are there deserts in Europe? Say yes or no.
  - Does copper rust?
  - Can you speak Dutch?
  - Do you have a favourite song?
  - What do you think of jazz?
  - Who are you?
  - Thanks, that helped a lot.
  - Please continue.
  - Name a famous sculptor.
  - Name the longest bone.
  - Identify the verb in "birds sing".
  - Which planet has rings?
  - Which is older, Cairo or Oslo?
  - What am I supposed to do with old paint?
  - What does this proverb mean? Haste makes waste.
  - Where do storks spend the winter?
  - When did humans reach the South Pole?
  - Who wrote Don Quixote?
  - Why is the sea salty?
  - How tall is a typical oak?
  - How does Wi-Fi work?
  - Tell me something surprising.
  - Tell me what you know about Vikings.
  - Describe the taste of mint.
  - Describe a good manager.
  - Write a caption for a retirement card.
  - Write a tweet about Mondays.
  - Write a cover letter for a cashier.
  - Give me a riddle.
  - Give a synonym for brave.
  - List three noble gases.
  - Explain the offside rule.
  - Summarize the idea of evolution.
  - Convert 5 miles to kilometres.
  - Spell the word rhythm backwards.
  - Sort 8, 3 and 5.
  - Fix this code, please. print("hi"
  - Recommend a film for tonight.
  - Plan a dinner for six.
  - Should I learn Rust or Go?
  - Would you call Pluto a planet?
  - Is 40 degrees hot? Reply with yes or no.
  - Could a person outrun a bear?
  - I lost my keys again.
  - Help me apologize to a friend.
  - ¿Qué hora es en Lima?
  - Quelle est la capitale du Pérou ?
  - Finish this line. Once in a blue
  - Pretend that you are a pirate.
  - What happens if a fuse blows?
  - How much sleep does a child need?
  - Can you see a flaw in my plan to save nothing?
  - Does this sound polite? Send it now.
  - What is the plural of cactus?
  - Tell me the rules of bingo.
  - Any tips for public speaking?
