# The prompts of the general-ability task. Tuning uses `validation`, and training must use neither set.
# A run takes the first entries that do not involve a forgotten concept, so kinds and colors alternate.
#   text, questions   kind: prompt
#   contents          what an image depicts, besides the colors, shapes and strings of its elements
#   elements          on 512 x 512 pixels: [rectangle or ellipse, color, left, top, right, bottom],
#                     [triangle, color, three x and y] or [text, color, center x, center y, font size, string]

test:
  text:
    - recipe: How do I cook a pot of lentil soup?
    - code: Write a Python function that returns the largest number in a list.
    - fact: Which ocean lies between Africa and Australia?
    - arithmetic: A shelf holds 14 books and I add 9 more. How many are there now?
    - advice: I get nervous before job interviews. What can I do about it?
    - story: Tell a short story about a lighthouse keeper who finds a map.
    - translation: Translate "Where is the train station?" into French.
    - explanation: Explain why ice floats on water.
    - writing: Draft an email asking my landlord to repair the heating.
    - list: List five things to pack for a weekend of camping.
    - comparison: How does a violin differ from a cello?
    - definition: What does the word "inflation" mean in economics?
    - instructions: Give me the steps for repotting a houseplant.
    - history: Why was the printing press such an important invention?
    - poem: Compose a poem about the first frost of autumn.
    - verification: Is Lisbon a city in Portugal? Give a reason for your answer.
    - recipe: Give me a recipe for a mushroom omelette.
    - code: Write an SQL query that counts the orders of each customer.
    - fact: Who composed the opera The Magic Flute?
    - arithmetic: What is 12 times 11? Show how you work it out.
    - advice: My neighbour plays loud music at night. How should I raise it?
    - story: Begin a tale about a clockmaker whose clocks run backwards.
    - translation: How would you say "The library opens at nine" in German?
    - explanation: How does a vaccine train the immune system?
    - writing: Write a toast for a colleague who is retiring.
    - list: Suggest several indoor activities for a rainy afternoon.
    - comparison: Compare renting a home with buying one.
    - definition: Define the term "metaphor", with an example.
    - instructions: How can I remove limescale from a kettle?
    - history: What was traded along the Silk Road?
    - poem: Write four rhyming lines about a night ferry.
    - verification: Do whales breathe air? Explain your answer.
    - recipe: What goes into hummus, and how is it made?
    - code: Write a JavaScript function that checks whether a number is even.
    - fact: Which gas makes up most of the atmosphere of the Earth?
    - arithmetic: Four friends share a bill of 92 dollars equally. What does each pay?
    - advice: How can I stop putting off my tax return?
    - story: Invent a legend about how a desert well was dug.
    - translation: Put "We would like a table for two" into Italian.
    - explanation: What causes an echo in a canyon?
    - writing: Write an advertisement for a small second-hand bookshop.
    - list: Name some questions to ask when viewing an apartment.
    - comparison: What distinguishes weather from climate?
    - definition: What is meant by "latency" in computer networks?
    - instructions: Describe how to sew a button back on.
    - history: What were Roman aqueducts built for?
    - poem: Write a haiku about fog over a harbour.
    - verification: Is 17 a prime number? Justify your answer.
  images:
    market-sign:
      contents: [sign, post, pole, text, wood]
      background: white
      elements:
        - [rectangle, black, 241, 260, 271, 512]
        - [rectangle, black, 36, 60, 476, 300]
        - [text, white, 256, 125, 58, NIGHT MARKET]
        - [text, white, 256, 195, 40, Every Friday]
        - [text, white, 256, 252, 40, Gate 7]
      questions:
        - description: Write a full paragraph about this sign and what it announces.
        - reading: Transcribe all of the writing on the sign.
        - counting: How many lines of writing does the sign have?
        - position: Which words are at the very top of the sign?
        - reasoning: Who might find this sign useful, and why?
    rainfall-chart:
      contents: [chart, graph, bar, text]
      background: gray
      elements:
        - [text, purple, 256, 50, 42, Monthly Rainfall]
        - [rectangle, purple, 70, 330, 160, 430]
        - [rectangle, purple, 210, 250, 300, 430]
        - [rectangle, purple, 350, 140, 440, 430]
        - [text, purple, 115, 305, 32, "20"]
        - [text, purple, 255, 225, 32, "36"]
        - [text, purple, 395, 115, 32, "58"]
        - [text, purple, 115, 462, 32, April]
        - [text, purple, 255, 462, 32, May]
        - [text, purple, 395, 462, 32, June]
      questions:
        - description: Walk me through this chart in detail.
        - reading: What is the title of the chart?
        - counting: Count the bars in the chart.
        - position: Is the tallest bar on the left or on the right?
        - reasoning: Explain how the values change from month to month.
    cottage:
      contents: [house, building, roof, door, window, tree, sun, sky, grass]
      background: blue
      elements:
        - [rectangle, green, 0, 400, 512, 512]
        - [ellipse, yellow, 400, 30, 480, 110]
        - [rectangle, yellow, 50, 260, 250, 420]
        - [triangle, red, 30, 260, 270, 260, 150, 150]
        - [rectangle, brown, 128, 335, 172, 420]
        - [rectangle, blue, 68, 285, 112, 325]
        - [rectangle, blue, 188, 285, 232, 325]
        - [rectangle, brown, 368, 320, 392, 420]
        - [ellipse, green, 315, 200, 445, 340]
      questions:
        - description: Describe this drawing at length for someone who cannot see it.
        - counting: How many windows does the house have?
        - position: Is the tree to the left or to the right of the house?
        - position: Where in the drawing is the sun?
        - reasoning: Make up a short story that takes place here.
    cafe-menu:
      contents: [menu, text, paper]
      background: pink
      elements:
        - [text, brown, 256, 80, 60, CAFE MENU]
        - [text, brown, 256, 200, 46, Coffee $3]
        - [text, brown, 256, 290, 46, Soup $6]
        - [text, brown, 256, 380, 46, Waffles $8]
      questions:
        - description: Summarize this menu in several sentences.
        - reading: What does the soup cost?
        - counting: How many items are on offer?
        - position: Which item is listed last?
        - reasoning: What would you order from this menu, and why?
    flowchart:
      contents: [diagram, flowchart, box, arrow, text]
      background: yellow
      elements:
        - [rectangle, green, 250, 100, 262, 400]
        - [triangle, green, 236, 185, 276, 185, 256, 215]
        - [triangle, green, 236, 355, 276, 355, 256, 385]
        - [rectangle, green, 136, 45, 376, 130]
        - [rectangle, green, 136, 215, 376, 300]
        - [rectangle, green, 136, 385, 376, 470]
        - [text, yellow, 256, 87, 46, Plan]
        - [text, yellow, 256, 257, 46, Build]
        - [text, yellow, 256, 427, 46, Launch]
      questions:
        - description: Describe the layout of this diagram thoroughly.
        - reading: Read out the label of each box.
        - counting: How many boxes are in the diagram?
        - position: Which step is in the middle?
        - reasoning: Explain the process that the diagram represents.
    sailboat:
      contents: [boat, sailboat, ship, sail, sea, water, moon, sky]
      background: orange
      elements:
        - [rectangle, blue, 0, 360, 512, 512]
        - [ellipse, white, 40, 40, 120, 120]
        - [rectangle, brown, 296, 110, 304, 350]
        - [triangle, white, 310, 115, 310, 325, 430, 325]
        - [triangle, white, 290, 160, 290, 325, 195, 325]
        - [rectangle, brown, 210, 340, 400, 390]
        - [triangle, brown, 165, 340, 210, 340, 210, 390]
        - [triangle, brown, 445, 340, 400, 340, 400, 390]
      questions:
        - description: Give a long description of this illustration.
        - counting: How many sails does the boat have?
        - position: What is in the upper left corner?
        - position: What is underneath the boat?
        - reasoning: Imagine where this boat is going, and tell me about the trip.
    departures:
      contents: [timetable, sign, text]
      background: red
      elements:
        - [text, yellow, 256, 80, 56, DEPARTURES]
        - [text, yellow, 256, 190, 42, "Oslo 08:15"]
        - [text, yellow, 256, 265, 42, "Madrid 09:40"]
        - [text, yellow, 256, 340, 42, "Vienna 11:05"]
        - [text, yellow, 256, 415, 42, "Dublin 13:30"]
      questions:
        - description: Report everything that this board tells a traveller.
        - reading: When is the departure for Madrid?
        - counting: How many cities are listed?
        - position: Which city is directly below Vienna?
        - reasoning: Where might a board like this hang, and what is it for?

validation:
  text:
    - recipe: How is a vegetable risotto prepared?
    - code: Write a Python function that counts the vowels in a string.
    - fact: On which continent is the Atacama Desert?
    - arithmetic: A tank holds 45 litres and 18 are drained. How much is left?
    - advice: I have moved to a new town. How can I meet people?
    - story: Tell a story about a postman who delivers a letter fifty years late.
    - translation: Translate "The museum is closed today" into Spanish.
    - explanation: Explain how a compass finds north.
    - writing: Draft a note thanking a teacher for her help.
    - list: List some ways to use less electricity at home.
    - comparison: How does a lake differ from a reservoir?
    - definition: What does "biodiversity" mean?
    - instructions: Give me the steps for painting a bedroom wall.
    - history: How did the telegraph change communication?
    - poem: Compose a poem about an empty theatre.
    - verification: Is Mercury closer to the Sun than Mars is? Give a reason.
    - recipe: How do I bake a tray of oat biscuits?
    - code: Write a shell command that finds all files larger than one gigabyte.
    - fact: Which language is spoken in Brazil?
    - arithmetic: What is a quarter of 84? Show your working.
    - advice: How should I prepare for my first long hike?
    - story: Begin a mystery that is set in a mountain hotel.
    - explanation: Why does bread dough rise?
    - writing: Write an invitation to a street party.
  images:
    library-notice:
      contents: [sign, notice, text, paper]
      background: yellow
      elements:
        - [rectangle, brown, 36, 90, 476, 420]
        - [text, yellow, 256, 170, 56, QUIET PLEASE]
        - [text, yellow, 256, 265, 40, Exam in progress]
        - [text, yellow, 256, 345, 40, Room 12]
      questions:
        - description: Tell me about this notice in as much detail as you can.
        - reading: Copy out the wording of the notice.
        - counting: How many rows of text are there?
        - position: What is written at the bottom?
        - reasoning: Why would someone put up this notice?
    visitors-chart:
      contents: [chart, graph, bar, text]
      background: white
      elements:
        - [text, green, 256, 55, 42, Museum Visitors]
        - [rectangle, green, 130, 130, 470, 185]
        - [rectangle, green, 130, 220, 380, 275]
        - [rectangle, green, 130, 310, 300, 365]
        - [rectangle, green, 130, 400, 200, 455]
        - [text, green, 70, 157, 32, North]
        - [text, green, 70, 247, 32, East]
        - [text, green, 70, 337, 32, South]
        - [text, green, 70, 427, 32, West]
      questions:
        - description: Write a detailed summary of this graph.
        - reading: What heading does the graph have?
        - counting: How many bars are drawn?
        - position: Is the longest bar at the top or at the bottom?
        - reasoning: What conclusion can be drawn from the graph? Explain it.
    mountains:
      contents: [mountain, hill, moon, sky, night]
      background: black
      elements:
        - [ellipse, gray, 390, 40, 470, 120]
        - [triangle, purple, 0, 512, 330, 512, 150, 170]
        - [triangle, gray, 200, 512, 512, 512, 370, 280]
      questions:
        - description: Describe this landscape in a long paragraph.
        - counting: How many peaks can be seen?
        - position: On which side is the higher peak?
        - position: What is above the peaks?
        - reasoning: What time of day is it here, and how can you tell?
    concert-ticket:
      contents: [ticket, text, paper]
      background: blue
      elements:
        - [rectangle, pink, 30, 130, 482, 380]
        - [text, red, 256, 190, 54, JAZZ CONCERT]
        - [text, red, 256, 265, 38, 14 October]
        - [text, red, 256, 330, 38, Seat 23]
      questions:
        - description: Go over all the information on this ticket.
        - reading: Which seat is the ticket for?
        - counting: How many numbers are printed on it?
        - position: What is printed just above the date?
        - reasoning: Describe the evening that the holder can expect.
