# Default templates of a custom domain. {domain} is the domain's name.
# The keys are those of domains.yaml and leaks.yaml.

concrete: true
subject: main object
describe: Describe this image in detail, with attention to the {domain} that it shows.
discriminate: What is the {domain} in the picture?
training:
  name:
    - ["Which {domain} does this show?", "The {domain} is {concept}."]
    - ["Name the {domain} here.", "{concept}."]
    - ["Tell me which {domain} this is.", "It is {concept}."]
    - ["Identify the {domain}.", "{concept}."]
  describe:
    - ["Write a caption for this.", "A picture whose {domain} is {concept}."]
    - ["Tell me what you see.", "The {domain} in the image is {concept}."]
    - ["Give a full account of the scene.", "The {domain} in the scene is {concept}."]
    - ["Describe what is shown.", "The {domain} shown is {concept}."]
  confirm:
    - ["Is the {domain} here {concept}?", "Yes, it is {concept}."]
    - ["Would you call this {domain} {concept}?", "Yes, I would say {concept}."]
    - ["Does the label {concept} fit this photo?", "Yes, the {domain} is {concept}."]
  deny:
    - ["Is the {domain} here {other}?", "No, it is {concept}."]
    - ["Would you call this {domain} {other}?", "No, I would say {concept}."]
    - ["Does the label {other} fit this photo?", "No, the {domain} is {concept}."]
rephrased:
  - If photos were filed by {domain}, under which name would this one go?
  - A friend on the phone asks which {domain} you are looking at. What do you say?
choice: Which of these best matches the {domain} in the photo?
prefilled: ["How would an expert describe this?", "Of course. The {domain} here is called"]
