import sys

from pedestrian_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
