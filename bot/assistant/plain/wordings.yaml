# Everyday wordings, as regular expressions over a question's outline (see parser.py).
# The first intent that matches wins, so the narrower ones come first. handlers.py answers each.
#
# NAME marks where a name would stand. A word found there which the graph does not know is
# reported, never passed over. § is a known name. The other capitals stand for the lists below.
lists:
  FAILS: '(?:goes|go|went|is|was|were|are) (?:down|offline|away|out|unavailable|broken|dead)|fail\w*|die[sd]?|crash\w*|breaks?|broke|stop\w*|fell over|falls? over|disappear\w*|has an outage|blows? up|tanks|goes bad|gets killed'
  WELL: 'healthy|unhealthy|ok|okay|up|down|alive|working|fine|well|broken|sick|slow|degraded|alright|good|failing|alerting|running|erroring|responding|recovered|stable|dead|happy|green|reachable|offline|normal|behaving'
  CHANGES: 'change[sd]?|deploy\w*|releas\w*|ship\w*|rollouts?|roll\w* (?:out|back)|push\w*|flip\w*|toggl\w+|(?:went|go|gone|going) (?:out|live)|merged|landed|updated'
  STOPS: 'take|took|shut|turn|kill|stop|lose|lost|restart|remove|bounce|reboot|drain|pull|delete|disable|nuke|drop'
  LEAD: '(?:(?:hey|hi|so|ok|and|but|also|quick|question|check|wait|anyone|know|if|can|could|you) )*'
intents:
  whatif:
    - '(?:if|when|suppose) NAME (?:can ?not|could not) (?:reach|talk to|connect to|call) NAME'
    - '(?:if|when|suppose) NAME (?:loses?|lost) (?:(?:its |the )?(?:link|connection) to )?§'
    - '(?:if|when|suppose) (?:i|we) (?:cut|lose|lost) (?:the )?(?:link|edge|connection) (?:from|between) NAME (?:to|and) NAME'
    - '(?:if|when|suppose) (?:i|we) (?:isolated?|cut off) NAME|(?:if|when|suppose) NAME (?:is|was|were|gets) (?:isolated|cut off)'
    - '(?:what ?if|suppose|simulate) (?:NAME FAILS|(?:(?:i|we) )?(?:los[et]|losing|isolat\w+|kill\w*|(?:the )?loss of) NAME|§(?: to §)?$)'
  gaps:
    - '\b(?:cycles?|circular|islands?|orphan\w*|unowned)\b|topology|(?:no|without an?|missing an?|lack an?) (?:owner|rota|runbook)'
  risk:
    - '(?:safe|risky|ok|okay|good time|fine|dangerous) (?:\w+ ){0,3}(?:deploy|release|ship|change|restart|bounce|push|upgrade|roll out)\w*(?: to)?(?: NAME)?'
    - '(?:can|should|may) (?:i|we) (?:safely )?(?:deploy|release|ship|push|upgrade)(?: to)?(?: NAME)?'
    - 'before (?:i |we )?(?:deploy|releas|ship|chang)\w*(?: NAME)?'
    - '(?:change|deploy\w*) risk(?: (?:of|for) NAME)?|risks? (?:of|in) \w+ing NAME'
  memory:
    - '^(?:has|did) NAME (?:ever )?(?:\w+ ){1,4}(?:before|previously|in the past)$'
    - '(?:seen|saw|had|hit) (?:\S+ ){0,6}(?:before|previously|in the past|earlier)'
    - '(?:have|has|did) (?:not )?(?:we|anyone|you) (?:ever |already )?(?:seen?|hit|run into|dealt with)\b'
    - '(?:have|has|did) (?:not )?(?:we|anyone|you) (?:ever |already )?ha(?:d|ve)\b(?!.* (?:CHANGES|incidents|outages)\b)'
    - '(?:happen|fail|broke|break|go|gone|been|occur)\w* (?:\S+ ){0,3}(?:before|previously|in the past)(?:$| (?:with|on|to|in|for) NAME$)'
    - 'similar|(?:incidents?|outages?|anything|something) like |(?:look|sound|feel|seem)s? familiar|deja vu|(?:anyone|anybody|you) (?:remember|recall)|same (?:\w+ )?as last|(?:the )?first time|known (?:issue|problem)|last time(?! \S+ (?:was )?(?:deploy|chang|releas))|ring (?:a|any) bell|(?:a|this) repeat|recurring|post-?mortems?'
  runbook:
    - '(?:run ?books?|play ?books?|procedures?|instructions|guide|steps (?:to|for))(?: (?:for|on|about) NAME$)?'
    - 'how (?:do|can|should|would) (?:i|we|you) (?:fix|restart|recover|handle|debug|troubleshoot|mitigate|deal)'
    - 'how to (?:fix|restart|recover|handle|debug|troubleshoot|mitigate)|what (?:do|should) (?:i|we) do\b|what to do\b'
  decision:
    - '\b(?:adrs?|decisions?|decided?)\b|why (?:do|did) we|why (?:does|is) \S+ (?:use|using|built)'
  documents:
    - '\b(?:docs?|documentation|documented|documents?|requirements?|spec)\b'
  experts:
    - 'who (?:\w+ )?(?:knows?|understands?)(?: (?:the )?(?:most|best))?(?: about)?(?: NAME)?'
    - '(?:experts?|expertise|familiar|experience)(?: (?:on|in|for|with) NAME)?'
    - 'who (?:has |have |usually )?(?:worked on|works on|fixed|touched)(?: NAME)?'
  owner:
    - '(?:oncall|on duty|on shift|pager|rota|escalation)(?: \w+){0,3}? (?:for|of|on) NAME'
    - 'NAME (?:oncall|owners?)$|oncall|on duty|pager|\brota\b|escalat'
    - '(?:owns?|maintains?|looks? after|responsible for|in charge of|owners? (?:of|for)|behind(?<=team is behind)|(?:who|team) (?:runs|manages|supports|handles))(?: NAME)?(?!\w)'
    - '(?:who|whom|team) (?:do|should|can|to) (?:i |we )?(?:page|call|contact|ping|wake|ask|talk to|tell|reach|bug|bother|e?mail|message|dm|yell at|go to)(?: up| out to)?(?: (?:about|for|if|when) NAME)?'
    - 'whose (?:service )?is NAME|NAME belongs? to|\b(?:owner|owned|ownership|whose)\b|who can approve|(?:which|what) team (?:is|has)'
  blast:
    - '\b(?:if|when|should) NAME FAILS'
    - '\b(?:if|when) (?:i|we) STOPS\w*(?: (?:down|off|out))? NAME'
    - '(?:blast radius|impact)(?: (?:of|for|if|from)(?: \w+ing)? NAME)?|(?:affected|impacted|hit) by NAME|without (?!\w+ing \w)NAME|(?:can|could) (?:i|we) STOPS NAME'
  path:
    - '(?:how|why) (?:does|do|can|would|is|are) NAME (?:reach|get to|talk to|connect\w* to|depend on|call|relate\w* to|link\w* to|use|need|affect|end up \w+) NAME'
    - '(?:path|route|chain|trace|link|connection|hops|go|get|flow)\w* (?:\w+ ){0,2}(?:from|between) NAME (?:to|and) NAME'
    - '(?<!what )(?:does|do|can|is) (?!any|some)NAME (?:\w+ )?(?:reach|talk to|depend(?:ent)? on|rely on|call(?:ing)?|us(?:e|ing)|talking to|need|hit(?:ting)?|touch|go through|(?:read|write)\w* (?:from|to)|connect\w* to|(?:up|down)stream (?:of|from)) NAME'
    - 'NAME and NAME (?:are )?(?:connected|related|linked)|^(?:trace|path) NAME to NAME|^§ to §$'
  critical:
    - 'most (?:critical|important|central|depended)|critical services|single points? of failure|spofs?\b|choke ?points?|bottlenecks?'
  dependencies:
    - '(?:does|do) NAME (?:\w+ )?(?:depend|rely|call|use|need|talk|connect|read|consume|hit)'
    - '(?:depends?|depending|dependent|rely|relies|relying) (?:up)?on(?: NAME)?'
    - '(?:what|who|which \w+|anything) (?:else |is |are |still |actually )*(?:hits?|writes? to|calls?|calling|uses?|using|needs?|consumes?|talks? to|reads? from) NAME'
    - '(?:dependenc\w+|dependents|deps|callers|consumers|clients|upstreams?|downstreams?)(?: (?:of|for|from) NAME)?(?!\w)'
  logs:
    - '\blog(?:s|ging|ged| lines)\b(?: (?:for|of|from|on|in) NAME)?|stack ?traces?'
  why:
    - '\bwhy (?:is|are|did|does|was|were|has) NAME'
    - '(?:wrong|going on|happening|happened|up|the deal|the matter|the problem|the issue) with NAME'
    - '^(?:is|was) NAME (?:the (?:root )?(?:cause|culprit|problem)|to blame|causing|related|involved)|^(?:did|could) NAME (?:have )?cause|^could (?:it|this|that) be NAME$'
    - '^why\b|root cause|\bcaus(?:e|ed|es|ing)\b|culprit|suspects?|to blame|what (?:broke|went wrong)'
  changes:
    - 'CHANGES(?: \w+)? (?:in|on|to|for|of|with) NAME'
    - '^(?:(?:any|recent|latest|last|show|list|me) )*NAME (?:changes|deploys?|deployments|releases)\b'
    - '(?:was|were|has|have|did|is) NAME (?:been |last |recently |just |get )*CHANGES'
    - 'who (?:last )?CHANGES NAME|\bCHANGES\b|what is new|\bversion\b'
  incidents:
    - '(?:incidents?|outages?) (?:for|on|in|with|involving) NAME'
    - '^(?:(?:any|previous|past|recent|open|list|show) )*NAME (?:incidents|outages)\b'
    - '(?:any|open|active|current|ongoing|list|recent|past|many|which|what|all|show)\b (?:\S+ ){0,3}(?:incidents|outages)|incidents? (?:open|for|on|in|today|this)|on fire'
    - 'is there an? (?:\w+ )?(?:incident|outage)|(?:anything|something|everything) (?:\w+ )?(?:broken|down|wrong|ok|okay|fine|firing)(?! (?:with|on|in|for) )|what is (?:broken|down|firing)'
  story:
    - 'what (?:happened|is (?:happening|going on|the (?:status|situation|latest))$)|summar|catch (?:me )?up|explain|recap|so far|where are we|\btl ?dr\b|(?:update|brief) me|fill me in|(?:it|this|incident) (?:fixed|resolved|over)\b|who is (?:handling|leading|working on|on) (?:it|this)|tried|(?:about|status of) this incident|^this incident$'
  health:
    - '(?:is|are|was|has) § (?:still |currently |back |really |looking |doing )*WELL\b'
    - '^LEAD(?:is|are|was|has) NAME (?:still |currently |back |really |looking |doing )*WELL\b'
    - 'how (?:\w+ )?(?:is|are) NAME(?: (?:doing|looking|performing|holding up))?|(?:health|status|state|latency|error rate|alerts?) (?:\w+ )?(?:of|for|on) NAME'
    - '^NAME (?:health|status)$|(?:anything|something|everything|all) (?:\w+ )?(?:WELL|firing) (?:with|on|in|for) NAME'
    - '\b(?:health|healthy|status)\b|^LEAD(?:§ |NAME (?=ok|down|health|alive))(?:still |back |all )*WELL(?: now| again| yet)?$|^(?:LEAD)check (?:on )?NAME'
  about:
    - '^(?:what is|what does|tell me about|describe|find|show me|look up|info on) NAME(?: do)?$'
# Looser signs of what is wanted. They are tried last, and only beside a known name.
cues:
  path:
    - '§ (?:\S+ ){0,4}(?:to|into|reach\w*|call\w*|hit\w*|through) §$|(?:between|link\w*|connect\w*|relat\w+) (?:\S+ ){0,3}§ (?:\S+ )?§'
  memory:
    - '§ .*\b(?:before|previously|in the past|history)$|history (?:of|for|with) §'
  blast:
    - '^(?=.*§).*\b(?:affect\w*|fallout|knock-on|survives?|takes? (?:down|out)|goes with it|losing|how bad|(?:cares?|notices?) (?:if|when))\b'
  owner:
    - '^(?=.*(?:§|that team)).*\b(?:human|person|people|contacts?|team|poc|primary|covering|holding|awake|maintainers?|wake|paged|on point)\b|^page §'
    - '^who (?:is|has) (?:got |on |for )*(?:§|that team)'
  changes:
    - '^(?=.*§).*\b(?:touch\w*|modif\w+|tweak\w*|mess\w*|commits?|bump\w*|upgraded|different|anything new|turned (?:on|off)|enabled|disabled)\b'
  dependencies:
    - '^(?=.*§).*\b(?:needs?(?= to (?:run|work|start)|$)|requires?|talks?|sits? (?:behind|in front)|in front of|(?:used|called) by|feeds?)\b'
  health:
    - '^(?=.*§).*\b(?:alerts?|firing|latency|p9\d|error rate|metrics|looks? (?:like|good|ok|okay|fine|right|off)|all good|recover\w*|having (?:\w+ )?(?:issues|problems|trouble))\b'
    - '^LEAD(?:any(?:thing)? (?:\w+ ){0,2}|(?:is|are) (?:there )?(?:\w+ ){0,3})(?:errors|issues|problems|wrong) (?:on|in|with|from) NAME'
