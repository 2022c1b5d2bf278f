from .abhte import ABHTE as ABHTE
from .abhte import Baseline as Baseline
from .disco import DiscoSCM as DiscoSCM
from .discocate import DiscoCATE as DiscoCATE
from .measurements import Study as Study
from .measurements import effect_error as effect_error
from .measurements import factual_fit as factual_fit
from .trial import trial_protocol as trial_protocol
