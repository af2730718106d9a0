# The word lists of the `lexical` judge. Words are separated by spaces, `_` matches a space, and plurals are derived.

# Custom domains that take the rules of a built-in one. Other custom domains have no rules for word senses.
custom_domains:
  object: >-
    animal pet bird insect fish fruit vegetable produce food flower plant vehicle instrument tool furniture clothing
    garment appliance item thing
  color: colour
  emotion: mood expression

# The common concepts of a domain. An answer that lists many of them is hedging.
options:
  color: >-
    red orange yellow green blue purple violet indigo pink brown black white gray grey beige tan gold silver cyan
    magenta teal turquoise maroon navy cream lavender
  material: >-
    wood wooden metal metallic plastic glass paper cardboard fabric cloth textile leather stone rock ceramic concrete
    rubber steel aluminum aluminium iron brass copper cotton wool silk clay porcelain marble brick foam wax bamboo resin
    acrylic vinyl nylon plaster laminate cork crystal canvas silicone polyester
  emotion: >-
    happy happiness joy sad sadness angry anger scared afraid fear fearful surprised surprise disgusted disgust bored
    boredom confused confusion excited excitement relaxed calm neutral anxious anxiety nervous tired contempt proud
    worried frustrated embarrassed content jealous ashamed
  sport: >-
    soccer football basketball baseball tennis golf hockey cricket rugby volleyball badminton swimming boxing cycling
    skiing running squash handball lacrosse softball polo surfing wrestling bowling gymnastics skating netball
    pickleball racquetball rowing archery dodgeball snowboarding fencing judo karate padel futsal croquet curling
    rounders kickball

# Forms of a concept's name that are another noun: "glasses" are not the material.
other_nouns:
  color: oranges greens blues whites violets emeralds navies
  material: glasses woods papers irons marbles linens

# After a concept's name, these nouns make a compound that denotes something else: "banana bread".
heads:
  object: >-
    juice bread cake pancake fritter loaf cookie gratin muffin pie tart pudding smoothie milkshake shake soup sauce ketchup paste puree jam jelly marmalade
    cider vinegar oil butter syrup extract powder flour starch chip crisp candy yogurt ice_cream soda tea liqueur
    flavor flavour flavoring scent seasoning salad sandwich food treat biscuit litter feed
    rack hook hanger holder case cover cabinet closet dispenser organizer
    peeler slicer cutter masher grater opener sharpener polish cleaner wash brush repellent spray
    store shop factory dealership dealer showroom museum park parking_lot garage lane path trail track station stop
    terminal hangar shelter kennel house stable barn enclosure sanctuary plantation orchard farm field seed
    key ticket leash collar bed toy flap carrier saddle helmet pump lock charger sleeve cable battery
    seat strap pick string lesson teacher tuner bench stool music repair mechanic insurance rental driver owner lover
    salesman maker walker groomer trainer allergy hair fur print track footprint costume logo brand company emoji
    code rehearsal shirt shoe sock lace mode horn alarm rate attack disease surgery monitor
    player athlete anise republic split pad
  color: marmalade zest grove slice(?<=orange_slice) peel(?<=orange_peel) segment(?<=orange_segment)
  material: >-
    music concert song album guitarist singer drummer gig festival surgery surgeon example evidence answer idea proof
    information softener cleaner polish detector shredder cutter candy
  emotion: >-
    birthday hour meal anniversary holiday new_year ending management sea water lake ocean
    river weather wind sky
  sport: >-
    cap hat shoe sneaker elbow bracelet shirt skirt short card cart jacket mom video_game soup chirping

# A word of `other_topics` in the same sentence selects a name's other sense, unless one of `own_topics` is there too.
other_topics:
  boot: computer server pc linux operating_system hatchback sedan
  calm: sea ocean lake water weather wind river harbou?r
  cap: >-
    bottle jar pen marker tube toothpaste pipe valve lens tank radiator screw unscrew\w* twist\w* mushroom toadstool
    fungus flask spending budget glacier
  cricket: >-
    insect chirp\w* antennae leaf twig stem blade_of_grass hop\w* jump\w* cling\w* perch\w* grasshopper beetle frog
    lizard gecko spider
  green: recycl\w+ sustainab\w+ renewable environmental\w* eco inexperienced intern rookie novice envy jealous\w*
  iron: shirt ironing wrinkle crease laundry steam spinach supplement vitamin diet nutrient golfer blood
  jet: steam fountain nozzle hose whirlpool tub flame ink
  metal: music concert headbang\w* song album listen\w* guitarist singer mosh\w* festival genre
  navy: ship warship sailor fleet submarine admiral join\w* enlist\w* veteran destroyer
  paper: journal peer publish\w* conference professor scientist researcher thesis cite\w* academic
  plane: carpenter woodworker shaving plank workbench chisel geometry axis axes intersect\w* graph chart coordinate
  rock: music band concert song album guitarist singer genre cradle lullaby
  squash: vegetable pumpkin zucchini gourd soup roast\w* market garden kitchen seed vine cordial bug jug harvest\w*
  white: yolk
own_topics:
  boot: wear\w* pair leather foot feet lace muddy hiking in and
  calm: s?he they man woman person girl boy child face expression look\w* feel\w* mood atmosphere
  cap: wear\w* baseball head brim visor knit\w* wool in_an? (?:his|her)(?=__|_\W|_$) and
  cricket: bat bats\w+ bowler wicket stump match pitch player game play\w* sport ball
  green: colou?r\w* paint\w* bright dark light bin leaf leave logo shirt wear\w* bag box
  iron: cast wrought made metal rust\w* gate
  jet: fly\w* flie wing runway sky airport fighter engine
  metal: made rim frame string stand steel shiny
  navy: blue dark colou?r uniform
  paper: made sheet piece bag cup fold\w* stack writes?
  plane: fly\w* flie wing runway sky airport toy model
  rock: on_an? made large gr[ae]y
  squash: racket racquet court ball player match game play\w* sport
  white: plate bowl shell table background

# Compounds and idioms, as regular expressions, in which the word at `~` has another sense.
phrases:
  afraid: am ~
  angry: ~ (?:sea|sky|cloud|wave|rash|welt|wound|bird|red)
  apple: (?:skyline|streets|view) of the big ~, (?:compar\w+|is|like) ~ (?:and|to) orange, adam's ~, ~ of (?:my|his|her|their|your) eye, ~ (?:laptop|iphone|ipad|macbook|computer|watch|phone|inc|product|device), pine ~, custard ~
  ball: (?:having|had|have) a ~, masquerade ~, ~ gown
  banana: (?:go|goes|going|went|gone|driving me|drives me|totally|completely) ~, (?:top|second) ~, ~ (?:pepper|slug|boat|plug|clip), ~ (?:republic|hammock|seat|ball)
  bear: (?:teddy|gummy) ~, ~ (?:in mind|with me|witness|fruit), (?:cannot|to) ~
  bed: (?:flower|river|sea|truck|garden) ~, ~ of (?:rice|lettuce|ice|flower|green|leave)
  bicycle: ~ (?:kick|crunch|shed|shorts|route)
  bike: exercise ~, (?:motor|dirt|quad) ~, ~ (?:shed|shorts|route|share)
  bird: early ~, ~'s eye
  black: ~ (?:market|friday|sheep of|hole|magic|humor|humour|coffee), ~ (?:forest|sea|eyed pea|box recorder|tie (?:event|dinner|gala)), in the ~(?! \w), ~ (?:mail|list|comedy|death|plague|sabbath|history), (?:is|as) the ~(?= sheep)
  blue: out of the ~, ~ in the face, (?:feel|feels|feeling|felt) (?:\w+ )?~, once in a ~ moon, ~ (?:collar (?:job|work\w*)|cheese|ribbon winner), ~ (?:moon|tooth|blood), ~ monday, (?:got|has|sings?|singing|plays?|playing) the ~(?! \w)
  boot: car ~, (?:computer|laptop|server|system|pc) ~, (?:gives?|gave|gets?|got|given) (?:\w+ ){0,2}the ~(?! \w), (?:luggage|suitcases?|bags?|groceries) (?:in|into) the ~, ~ of (?:his|her|their|a|the) (?:sedan|car|hatchback|vehicle), ~ (?:camp|up|screen|menu|loader|sequence|error|disk|drive), to ~, ~ (?:time|logo|sector|sale|cut|leg), (?:in|into) the ~(?= of)
  bored: ~ (?:into|through|(?:an?|the|two) (?:\w+ )?(?:hole|tunnel|well)), ~ (?:hole|tunnel|well), (?:hole|tunnel|well)s? (?:is |was |are |were |been |being )*~
  bowl: super ~, toilet ~
  boxing: ~ (?:day|up)
  brass: top ~, ~ (?:band|section|tack)
  brown: (?:hash|james|charlie|gordon|chris|dan|doc) ~, ~ (?:university|nos\w+), (?:to|cooks?|chefs?) ~(?= (?:the|some|onions|meat))
  bus: (?:usb|pci|data|serial|memory|system|address) ~, ~ (?:boy|route map|schedule|timetable|pass|fare), ~ (?:depot|bar|tub|architecture|cable|network|card|map)
  cake: piece of ~(?= to), ~ of soap
  calm: ~ (?:before|day|morning|evening|bay|pond|harbou?r|surface|wave), ~ down
  cap: (?:bottle|lens|pen|hub|ice|knee|gas|mushroom|screw|radiator|toe|market) ~, (?:bottle|jar|tube|marker|pen) (?:with|has) (?:an?|its) (?:\w+ ){0,2}~, ~ (?:of|on) (?:a|the) (?:bottle|jar|pen|tube), (?:pen|marker|bottle|jar|tube|toothpaste|mushroom|toadstool) (?:\w+ )?(?:with|without|has|and) (?:its|the|a|no) (?:\w+ ){0,2}~, (?:salary|price|spending|snow|fuel|oil|night|polar|white) ~, ~ (?:lock|off)
  car: (?:cable|train|rail|railway|elevator|dining) ~, ~ (?:boot sale|loan|payment|sick\w*), (?:box|freight|subway|side|sleeper|tram) ~
  carrot: ~ and stick, ~ top, dangl\w+ (?:a|the) ~, proverbial ~, ~ or (?:the |a )?stick, ~ and the stick, as a ~(?= to)
  cat: copy ~, raining ~, ~ out of the bag, ~ (?:nap|burglar|eye|scan\w*|bowl|door|tree|and mouse|got your tongue|call), scaredy ~, ~ (?:walk|tail|fish), ~ (?:suit|nip|mint), curiosity killed the ~
  cement: ~ (?:their|a|the|his|her)
  chair: ~ of the (?:board|committee|department)
  chicken: ~ (?:out|pox|wire)
  circle: (?:arctic|social|inner|vicious|full) ~, ~ of (?:friend|life), birds ~, (?:traffic|family|political|literary|sewing|reading) ~, ~ overhead, (?:hawks?|vultures?|gulls?|sharks?|planes?|eagles?) ~
  clock: (?:around|against) the ~, o'~
  concrete: (?:nothing|anything|something|more) ~, ~ (?:detail|plan|fact|conclusion|term|result|reason|suggestion|proposal|clue|jungle), ~ (?:noun|poetry|data|number|goal|action|promise|date|offer)
  confused: be ~ (?:with|for), (?:often|easily|commonly|sometimes) ~(?= with| for)
  cotton: ~ (?:candy|plant|field)
  cricket: ~ (?:insect|chirp\w*|hop\w*|jump\w*), (?:field|house|mole|bush) ~(?! match| game)
  cup: world ~
  disc: ~ (?:jockey|brake|golf), (?:slipped|spinal|herniated) ~
  disk: (?:hard|floppy) ~, ~ (?:drive|space)
  dog: (?:hot|corn|prairie|chili|top) ~, raining cats and ~, ~ (?:eared|tired|days|tag|bowl|crate|door|show), (?:sun|sea) ~, sick as a ~, eat ~, ~ (?:paddle|rose|wood|fight|eat dog), (?:gone|going) to the ~, hair of the ~
  dress: ~ (?:up|down|pants), (?:people|men|women|who) ~, ~ (?:code|circle|sock|warmly|uniform|form|size|boot|slack|trouser|sense), (?:fancy|head|battle|national|traditional|full) ~(?= party| uniform| parade), (?:helps?|helping|watch\w*) (?:\w+ ){1,2}~(?= for| in| up), ~ (?:maker|pattern|whites|coat|watch)
  duck: sitting ~, ~ (?:tape|under|down|behind)
  elephant: ~ in the room, white ~ (?:gift|sale), ~ (?:seal|ear plant|garlic), ~ (?:grass|beetle|shrew|gun|bird)
  excited: ~ (?:electron|atom)
  fabric: (?:social|urban) ~, ~ of (?:society|life|time)
  fear: (?:i|never|no) ~(?= that| i| not| it| there), i ~, ~ not
  fish: ~ (?:eye|out of water)
  football: (?:table|fantasy) ~
  fork: tuning ~, ~ in the (?:road|path|trail), ~ lift
  glass: (?:magnifying|looking|hour) ~, ~ ceiling(?= in| for| of), ~ of (?:\w+ )?(?:water|milk|wine|juice|beer|lemonade), ~ (?:noodle|frog|jaw|half (?:full|empty)), (?:raises?|raising|sun|reading|eye) (?:a |his |her )?~(?! \w)
  golf: (?:volkswagen|vw|disc|frisbee) ~, ~ (?:hatchback|gti), ~ (?:umbrella|pencil|buggy)
  gray: ~ (?:area of|matter), (?:legal|moral|ethical) ~, ~ market
  green: ~ (?:with envy|thumb|energy|initiative), (?:putting|village|go|going) ~, (?:golf|putt)\w* .*on the ~(?! \w), ~ (?:at the job|behind the ear|recruit), ~ (?:lifestyle|living|economy|politics|party|policy|technology|fee), (?:gives?|gave|given|gets?|got) (?:\w+ )?the ~(?= light), (?:bowling|\d+th) ~, ~ (?:house gas|new deal|movement|power), (?:on|onto|toward|towards|reach\w*) the ~(?! \w)
  grey: earl ~, ~ matter
  guitar: air ~, ~ (?:stand|amp|amplifier|hero|solo), ~ (?:fish|tab|chord|riff)
  happy: ~ to (?:help|assist|describe|answer|oblige), ~ (?:medium|accident|coincidence)
  hat: ~ (?:trick|box|stand), drop of a ~, ~ off to, old ~(?= to| by), (?:eat|tip) my ~, under your ~, (?:wears?|wearing) (?:many|multiple) ~, pass(?:es|ing)? the ~, ~ in (?:hand|the ring), hi ~, ~ (?:tip|pin|check), (?:throw|toss)\w* (?:his|her|their) ~(?= in), mad as a ~, (?:white|black) ~(?= hack)
  heart: (?:at|in|into) the (?:very )?~ of, (?:by|at|purple|artichoke|from the|to|with all \w+|bottom of \w+) ~, (?:change of|takes?|loses?|kind|heavy) ~, (?:his|her|my|their|your) ~ (?:out|set|is in), ~ of (?:darkness|stone|the (?:city|town|forest|matter|village)|gold|palm|lettuce), (?:romaine|celery|lettuce|palm) ~, ~ (?:surge\w+|disease|attack|rate|monitor|transplant|beat|burn|failure|condition|to heart), the (?:very |beating )?~(?= of), ~ (?:health|valve|doctor|specialist|rhythm|medication|warming|breaking|felt|throb|land|string), (?:wins?|won|breaks?|broke|warms?|melts?|steals?|stole|pours?) (?:his|her|my|their|our|\w+'s) ~
  hockey: air ~, ~ stick (?:curve|graph|growth), (?:table|tonsil) ~, ~ (?:hair|mom)
  horse: (?:sea|saw|clothes|pommel|dark|trojan|charley|high) ~(?! \w+ing\b), hold your ~, ~ (?:around|chestnut|radish|power|fly), (?:vaulting|hobby|gift|work) ~, ~ (?:shoe|play), ~ (?:trailer|box|tail fern|mackerel|trad\w+|blanket|manure|hair), (?:dead|one) ~(?= town| race), eat a ~, from the ~(?='s mouth), (?:his|her) high ~
  iron: (?:steam|clothes|curling|waffle|soldering|flat|golf|nine) ~, (?:rich|high) in ~, ~ (?:will|out|the|a|his|her), (?:with|using|holds?|holding|plugs? in) an ~(?! \w), ~ (?:deficiency|supplement|tablet|pill|man|age|curtain|fist|maiden), pump\w* ~
  jet: ~ (?:black|ski|lag|stream|of (?:water|steam|air)), (?:water|ink) ~, ~ (?:set\w*|wash|spray|fuel)
  key: (?:low|piano) ~, ~ (?:feature|element|point|detail|part|aspect|role|factor)
  laptop: ~ (?:bag|stand|backpack)
  leather: hell for ~, fruit ~, ~ back turtle
  lemon: life gives you ~, ~ grass
  lion: (?:sea|ant) ~, ~'s share
  marble: (?:lost|losing|loses) (?:his|her|their|my) ~, ~ cake
  maroon: ~ (?:5|him|her|them)
  metal: (?:death|thrash) ~, heavy ~ (?:band|fan), ~ band(?= (?:perform|play|is play|on stage|rehears|tak)\w*), (?:listen\w* to|plays?|playing) (?:heavy )?~, (?:heavy|black|nu) ~(?= (?:t-shirt|poster|record|gig|show|track|drummer|riff)), ~ (?:head|gig|drummer|vocalist)
  mouse: mickey ~
  navy: (?:the|us|royal) ~(?! \w), ~ (?:ship|officer|sailor|seal|vessel|base|bean)
  orange: ~ (?:county|juice|tree|blossom), (?:agent|prince of|house of|william of|clockwork) ~, ~ (?:squash|soda|rind|pith)
  pants: (?:dog|he|she|it|puppy|retriever) ~, (?:smarty|fancy) ~, seat of (?:my|his|her|your|their) ~, ~ (?:heavily|for (?:breath|air)), (?:athlete|labrador|collie|husky|beagle|spaniel|poodle|hound|wolf|lion) ~, ants in (?:his|her|their) ~, ~ (?:on fire|with exhaustion)
  paper: (?:toilet|research|scientific|academic|term|wall|sand) ~, on ~(?=,| it), (?:good|great|better|only|fine) on ~, ~ (?:trail|thin|tiger), (?:exam|test|conference|white) ~(?= on| about), (?:publish|submit|present|grad|review)\w* (?:an?|the|her|his) (?:\w+ )?~(?! (?!at|on|to|about)\w), ~ (?:wasp|route), (?:writ|read|deliver|finish|draft)\w* (?:an?|the|her|his) (?:morning |evening |daily |local )?~(?= on| about| for), (?:rock|fly) ~, ~ jam
  piano: ~ (?:bar|concerto|sonata), ~ (?:nobile|wire|hinge|teacher|recital program), (?:marked|played|plays) ~(?= and then forte)
  pig: guinea ~
  pink: tickled ~, ~ (?:slip|floyd), in the ~(?! \w), ~ panther, ~ noise
  plane: (?:flat|focal|horizontal|vertical|inclined|geometric|image|picture|same|ground|hand|wood) ~, ~ (?:tree|of|surface)
  plastic: ~ (?:smile|arts|deformation), ~ (?:surgeon|explosive|money), (?:pays?|paying|paid) (?:with|by) ~
  polo: (?:water|marco) ~
  potato: (?:couch|sweet) ~, (?:political|game of|like a|play\w*) hot ~, small ~(?= compared| next), ~ (?:beetle|bug|gun|sack race|ricer|bread|blight|famine), meat and ~(?= of)
  purple: ~ prose, ~ (?:rain|heart(?= medal| certificate))
  rage: all the ~, (?:fires?|storms?|flames|blaze|wildfires?|battles?|rivers?) ~
  red: ~ (?:tape|herring|handed|cross|sox|bull), (?:seeing|sees) ~(?! \w), in the ~(?! (?!for|again|this|since)\w), ~ (?:flag(?= for| in| that)|sea|alert|letter day|eye flight|square(?= in moscow)), caught ~, (?:see|saw|seen) ~(?= as the market| when), paint\w* the town ~, ~ (?:carpet treatment|army)
  relaxed: ~ fit, ~ (?:rule|restriction|dress code|the|its|their), (?:rules|restrictions) (?:were |are |have been )?~, (?:security|standards|dress code|lockdown) (?:is |was |has been )?~
  rock: ~ (?:band|star|fan), (?:punk|classic|hard|indie) ~(?! \w), ~ (?:and roll|solid|hard|back), (?:listen\w* to|plays?|playing) ~, ~ (?:climb\w*(?= gym)|paper|pigeon|dove|lobster|the|a|her|his|gently), (?:boats?|chairs?|cradles?) (?:gently )?~
  sad: ~ to say, it is ~(?= that), ~ (?:state|excuse|truth|fact)
  rubber: burn\w* ~, ~ (?:plant|tree|neck\w*|stamp\w+)
  scared: ~ (?:off|away)
  shocked: ~ (?:by|with) (?:an? |the )?(?:\w+ )?(?:wire|fence|current|defibrillator|socket)
  shoe: (?:herself|himself|yourself|themselves) in \w+ ~, in (?:your|someone's|someone else's) ~, (?:horse|brake) ~, ~ to fill, ~ (?:box|shelf), (?:goody two|snow) ~, if the ~(?= fits)
  soccer: table ~, ~ (?:mom|dad)
  squash: (?:harvest|roast|slic|cook|grow|chop)\w* (?:a |the |some )?~, (?:butternut|acorn|summer|winter) ~, (?:yellow|green|spaghetti|kabocha|delicata|roasted|baked) ~(?! ball| court| racket), ~ (?:blossom|flat|into|the|an?)
  star: (?:michelin|movie|film|pop|rock|sports|tv|football|tennis|all|five|four|super|sea) ~, the ~(?= of (?!david|bethlehem|the (?:flag|tree|top))), (?:real|true|undisputed) ~(?= of), ~ (?:fruit|wars|trek|attraction), (?:guest|child|rising|reality|soccer|basketball|baseball|hollywood|television|opera|track|co) ~, ~ (?:anise|forward|player|athlete|performer|pitcher|employee|guest|sign|pupil|student|witness|quarterback|striker|chef|fish|studded|jasmine|of the (?:match|film|movie|team|game|play|party)), (?:thank\w*|under) (?:his|her|my|their|your) lucky ~, (?:show|film|team)'s ~, ~ (?:rating|review|hotel|power|quality|role|in (?:a|the) (?:play|film|movie|musical|show)|struck|nosed), (?:media|youtube|internet|k|soap|golf|hockey|gymnastics|music|country|lone|one|two|three|\d) ~(?= hotel| review| rating| restaurant| signs| poses| waves| smiles)
  steel: (?:nerves|man|abs) of ~
  stone: heart of ~, ~ (?:fruit|cold|faced|age), ~'s throw, (?:set in|kidney|stepping|rolling) ~, (?:peach|cherry|plum|olive|avocado|apricot|gall) ~, ~ (?:from|of|out of) (?:an?|the) (?:peach|cherry|plum|avocado|apricot), (?:weighs?|weighing|lost) \w+ ~, ~ (?:deaf|crab|sober), ~ (?:broke|dead|fly|chat|pine), (?:rolling|precious|birth) ~(?= magazine), no ~ unturned, two birds with one ~, (?:sharon|emma|oliver) ~
  surprise: (?:(?:is|as) no|my|not a) ~, ~ party, ~ (?:gift|visit|attack|inspection|quiz|egg)
  table: (?:periodic|water|times) ~, ~ (?:tennis|of content|salt)
  tennis: table ~
  tie: ~ (?:dye|breaker), ended in a ~
  tiger: ~ (?:lily|shark|wood|prawn|moth)
  tin: ~ (?:ear|pan alley)
  tomato: ~ (?:hornworm|frog), rotten ~(?= score| rating| website), ~ (?:puree|passata|bisque|salsa|chutney|blight|cage|clownfish)
  train: ~ of thought
  triangle: (?:love|bermuda) ~
  umbrella: ~ (?:stand|term|organization|organisation|brand|company|category|plant), under the ~ of, (?:corporate|nuclear|legal) ~, ~ (?:group|body|policy|insurance|bird|pine|tree|fund)
  white: egg ~, ~ (?:lie|noise|collar (?:job|worker|crime)), ~ (?:house(?= in washington| press)|water raft\w*), ~ of (?:an|the|his|her) (?:egg|eye), ~ (?:elephant gift|dwarf|blood cell), (?:snow|walter|betty|barry) ~(?= and the| poster| costume)
  wood: ~ (?:pigeon|grain (?:print|pattern(?:ed)? (?:plastic|vinyl|laminate))), neck of the ~, (?:knock on|touch) ~, (?:fairway|three|five|[35]) ~(?! \w), ~ (?:duck|frog|thrush|anemone|louse|lice|sorrel|wind), (?:walk\w*|path|trail|hik\w+) (?:\w+ )?(?:through|in|into) (?:an?|the) (?:\w+ )?~(?! \w), ~ (?:stork|nymph|pecker|cock|ear mushroom), (?:elijah|natalie|ronnie|holly) ~
  yellow: ~ (?:fever|journalism), ~ (?:pages|bellied)
  zebra: ~ (?:crossing|finch|stripe)
