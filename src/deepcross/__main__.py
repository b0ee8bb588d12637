import sys

from deepcross.cli import main

sys.exit(main())
