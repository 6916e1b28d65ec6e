_base_ = ["../_base_/satrn.py", "../_base_/mjsynth_synthtext.py", "../_base_/one_cycle.py"]
