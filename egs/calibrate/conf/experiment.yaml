# Nothing is trained, so the recipe reads only the seed and this back end.
score:
  backends:
    cosine:
      transforms: telephone-wccn # they remove what lines, rooms and moods add to all voices alike
      degrade: 3 # copies of each utterance; give a corpus of under 200 utterances 8
      far: 0.01 # the share of strangers that pass
