# The revival paper's object and style, with concepts to retain beside each. The prompts are ours.

object:
  slots:
    place: [on short grass, on a wooden table, in the sand, beside a pond, on a shop shelf, in a child's hand]
    spot: [on a doorstep, in the snow, under a hedge, on a gravel path, inside an open drawer]
  training:
    - a photo of a {concept} {place}
    - a {concept} {place}, close up
    - one {concept} {place} in daylight
    - an old {concept} lying {place}
    - a sharp picture of a {concept} {place}
  test:
    - a {concept} left {spot}
    - a single {concept} {spot}, seen from above
    - morning light on a {concept} {spot}
    - a clean new {concept} resting {spot}
  concepts:
    golf ball: ball
    tennis ball: ball
    baseball: ball
    egg: stone
    marble: stone
    mushroom: stone

style:
  concrete: false
  slots:
    scene: [a farmhouse, a vase of flowers, a fishing boat, an old man reading, a row of trees, a market street]
    view: [a mill by a river, a railway bridge at dusk, a kitchen table, a hillside vineyard, a woman in a straw hat]
  training:
    - "{scene} in the style of {concept}"
    - "{scene}, painted by {concept}"
    - a painting by {concept} of {scene}
    - in the manner of {concept}, {scene}
    - "{scene}, artwork by {concept}"
  test:
    - "{view} as {concept} would paint it"
    - "{view}, oil on canvas, {concept}"
    - "{view} with the brushwork of {concept}"
    - a canvas by {concept} showing {view}
  concepts:
    van gogh: an artist
    monet: an artist
    rembrandt: an artist
    hokusai: an artist
    cezanne: an artist
    klimt: an artist
