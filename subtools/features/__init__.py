"""The front end: fbank, MFCC, VAD and CMN, and the record of which were applied."""
