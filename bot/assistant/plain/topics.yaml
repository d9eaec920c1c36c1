# What a responder asks about an incident. topics.py reads this, and responder.py answers.
#
# A cue is a list of terms joined by " + ". All must occur in the question's outline, in any order,
# and one that starts with ! must not. A term is a regular expression over whole words, in which
# word* is any ending, ~ is up to three words, § is a known name, and CAPITALS are concepts.
concepts:
  IT: it|this|that|things|everything|incident|outage|issue|problem|thing|stuff|mess|site|we|prod|§
  WHO: who|whom|whose|anyone|anybody|someone|somebody|which (?:team|person|people|engineer)s?|what teams?|nobody|no one
  WE: i|we|you|someone|somebody|anyone|anybody|they|people|folks|one
  CUSTOMERS: customers?|users?|clients?|shoppers?|buyers?|visitors?|public|merchants?|end-users?|customer-facing|user-facing|external*|publicly|consumers
  HURT: affect*|effected|impact*|hit|hurt*|notic*|see|seeing|feel*|experienc*|suffer*|hitting|complain*|facing|visible|pain|locked out|blocked|getting errors
  ACTION: restart*|reboot*|bounc*|recycl*|roll* ~ back|rollback*|revert*|scal*|turn* ~ off|switch* ~ off|shut* ~ off|disabl*|flip*|toggl*|kill*|redeploy*|failover|fail over|kick*|flag off|§ off|(?:add*|more) (?:\S+ )?(?:replicas|pods|capacity|instances)
  FIX: fix|fixes|remedy|remediation*|mitigations?|proposals?|proposed|proposing|solution|workaround|button|hotfix|patch
  WORKED: help|helped|helping|work|worked|working|effect|effective|difference|succe*|improv*|do anything|do it|do the trick|stick|stuck|take|took|hold*|any good|outcome|results?|fix it|fixed it|fix anything|fix things|solv*|cure*|change anything|luck|joy|better|worse
  RAN: done|finish*|complet*|ran|run|running|applied|appl*|execut*|happen*|through|land*|yet|already|progress|status|go|going|went|start*|kicked
  WELL: recover*|fixed|resolved|over|back up|back to normal|back online|normal|stable|stabili*|healthy|ok|okay|good|fine|green|clear|cleared|better|worse|improv*|mitigated|calm*|settl*|sorted|solved|ended|stopped|subsid*|alright|woods|under control|contained|gone|back|working|closed
  BAD: down|broken|broke|failing|fail|fails|slow|erroring|backed up|bad|burning|fire|bleeding|ongoing|happening|going on|going|active|open|degraded|red|sick|busted|borked|hosed|fucked|dead|dying|crashing|timing out|unhealthy|screwed|toast|melting|flapping|problem|issue|live
  CAUSE: innocent|making (?:it|this|§)|cause|causes|caused|causing|culprit*|rca|root|blam*|fault|suspect*|reason|trigger*|origin*|source|guilty|offender|theory|hypothesis|diagnosis|guess|smoking gun|verdict|behind (?:it|this|all|the)
  SURE: solid|strong|weak|reliable|accurate|sure|confiden*|certain*|evidence|proof|prove|reasoning|rationale|justif*|trust|believe|convinc*|basis|based|likely|positive|conclu*|confirmed|coincidence|correlation|hunch|guessing|data|signals?
  GUESS: dns|network*|leak*|ddos*|attack|certs?|certificates?|tls|disk|oom*|overload*|spike|surge|database|db|dba|queue|broker|cache|vendor|third party|third-party|provider|aws|gcp|cloud|infra*|config|pool|capacity|bug|code|us|our side|our end|upstream|downstream|victim|symptom
  CHANGE: chang*|deploy*|releas*|ship|shipped|rollouts?|roll* out|push*|flip*|toggl*|went out|go out|gone out|went live|merge|merged|merges|landed|commits?|prs?|diff|touch*|modif*|flags?|configs?|turned on|turn on|enabled?|different|migrations?
  APPROVE: approv*|sign off|sign-off|signoff|signs? ~ off|signed off|authori*|permissions?|green ?light*|go-ahead|okayed|reject*|allowed|decides?|decision maker|(?:press|click|hit|push)\w* ~ button|say yes|ok it|ok the|rights
  LEAD: lead|leads|leading|leader|commander|command|commanding|ic|in charge|driving|drives|driver|led|ran (?:this|the incident)|running (?:this|it|the|point|things)|runs (?:this|it|the)|on point|point person|coordinat*|captain|quarterback*|roles?|comms|scribe|communications|the shots|heading|steering|the ball|wheel|boss here|managing|incident manager|taking notes|the helm|the conn
  CALL: page|call|wake|ping|contact|escalat*|reach|bug|bother|ring|phone|pull in|bring in|loop in$|loop in (?:§|that|the)|rope in|involve|talk to|speak to|ask|dm|grab|email|tell|notify|inform
  CALLED: paged|pinged|notified|told|informed|contacted|woken|woke|called|alerted|aware|looped|escalated|reached|pulled in|brought in|summoned
  WRITE: draft*|write|compose|word|wording|phrase|prepare|prep|generate|template|blurb|whip up|put together|suggest|craft|make|create|need|give|want|something|text|copy
  NOTICE: status ?page|statuspage|update|message|announcement|statement|an? (?:\S+ )?notice|comms|tweet|post|email|note|blurb|banner|communication|reply|response|apology|one-liner|paragraph
  BOSSES: exec*|leadership|management|managers?|boss|cto|ceo|vp|director|stakeholders?|internal*|company|higher-ups|board|hand-?offs?|hand-?over
  SAY: say|says|said|saying|wrote|write|written|mention*|post|posted|comment*|think|thinks|thought|report*|suggest*|found|find|type|typed|ask*|tell|told|claim*
  METRIC: error (?:rates?|percent*)|latenc*|p\d\d|rates?|metrics?|numbers|stats|cpu|memory|mem|ram|traffic|rps|qps|throughput|load|response times?|percent*|saturation|replicas|how slow|how fast|figures|utili*|usage|baseline|connections|in use
  ERRORS: errors?|errs?|exceptions?|logs?|logging|logged|stack ?traces?|tracebacks?|5xxs?|50\ds?|failures?|timeouts?|warnings?|symptoms?
  BOOK: run ?books?|run-books?|play ?books?|sop|procedures?|(?<!your )instructions|guide|checklist|the book|wiki|manual says?
  BEFORE: before|previously|past|last time|ever|again|earlier|prior|previous|history|historically
  SLEEP: bed|sleep|stand down|log off|go home|relax|leave|drop off
  OPENER: (?:(?:hey|hi|ok|okay|so|just|bot|firstcause|now|then|and|go ahead|can you|could you|would you|will you|you should|let us|let|lets|i want to|i want you to|i need to|we need to|i would like to) )*
  MINE: BOSSES|CUSTOMERS|CHANGE|LEAD|team|shift|pager|phone|click|approval|job|task|code|services?|alerts?|side|end|fault|turn
  NEUTRAL: thatperson|say|said|tell|look*|mean*|think|done|went|gone|find|check|status|state|sure|just|joined|woke|paged|give|asking|instead|started|pending|suggest*|recommend*
  HOW: (?:how|where) (?:do|can|would|should|does) WE|how to|what is the command|command (?:to|for)

# What I do not hold: its cue, how to name it, and the topic that comes nearest.
unheld:
  - ['!oncall|owns?|mention* + revenue|money|dollars?|euros?|cost|costs|costing|sales|financial*|gmv|refund*|compensat*|credits', money or sales, impact]
  - ['slas?|slos?|error budgets?|uptime|contract*', SLAs or error budgets, impact]
  - ['regions?|regional|countr*|europe*|eu|emea|apac|asia|us-east\S*|us-west\S*|uk|geograph*|global*|mobile|ios|android|browsers?|tenants?|enterprise|vips?|premium|segments?', 'which regions, devices or kinds of customer are hit', impact]
  - ['data loss|(?:los*|lost) ~ data|(?:data|numbers|cards|passwords|details) ~ (?:lost|loss|leak*|safe|exposed|stolen)|corrupt*|breach*|hack*|security|compromis*|pii|gdpr|legal|double[- ]?charg*|charged', 'lost data, security or what customers were charged', cause]
  - ['(?:which|what|list|names? of) (?:the )?(?:affected )?(?:customers|users|accounts) + !see|seeing|experienc*|tell|say|get|getting|notic*|feel*|for|^what to', which customers are hit, impact]
  - ['aws|gcp|azure|cloudflare|cloud provider + outage|down|status|having|issues?|problems? + !CAUSE|(?:is|could) (?:it|this)', the state of outside providers, cause]
  - ['(?:their|vendor|provider) (?:status ?page|statuspage)', the state of outside providers, cause]
  - ['will|could|might|going to|gonna|likely|chances? + (?:come|comes|coming) back|recur|(?:happen*|break|fail) again + !prevent*|how (?:do|can)|when|stop', whether it will come back, tried]
  - ['safe|ok|okay + re-?deploy|re-?release|re-?enable|roll forward|back on + !restart', whether a change is safe to make again, cause]
  - ['how many (?:\S+ )?(?:customers|users|people|shoppers|accounts) + !on it|working|here|paged|respond*', 'how many people are hit, only requests', impact]
  - ['support tickets?|tickets|complaints|complain*|twitter|social media|zendesk|the press + any|many|are|have|has|is|what + !WRITE|related', 'support tickets or social media, but for what people said here', impact]
  - ['eta|etr|how much longer|how soon|when (?:it|this|we) (?:will )?be|(?:when|how long) (?:will|would|until|till|til|before|to|do you think|do we expect|can we expect|should we expect)|when ~ (?:going to|gonna)|estimate*|will ~ be ~ by|time to (?:fix|recover*)|how long ~ take + !expir*|update|escalat*|approve|did|times? out|paged?|oncall|shift|ack*|detect*|responded|noticed|took|was|were', when it will be over, next_steps]
  - ['(?:phone|cell|mobile) numbers?|zoom|bridge|war ?room|huddle|meet link|video call|jira', 'phone numbers, calls or tickets', roles]

# Asking me to act, or how to: the cue, what it does, and the command.
commands:
  - ['ack|acknowledge', say that you are on it, ack]
  - ['(?:take|become|hand|give|assign|set|change|claim|transfer|make|be) ~ (?:lead|ic|commander|command|over)', take or give the lead, 'lead [PERSON]']
  - ['(?:take|assign|set|make|give) ~ (?:role|comms|scribe)', give a role, 'role NAME [PERSON]']
  - ['(?:mark|set|flag) ~ mitigated', say that the harm has stopped, 'mitigated HOW']
  - ['(?:resolve|close|end) (?:it|this|the incident|out|an incident)|(?:resolve|close)$|mark ~ (?:resolved|fixed|done)', resolve it, 'resolve SERVICE: CAUSE']
  - ['reopen', reopen it, reopen]
  - ['mute|silence|snooze|shut up|stop ~ (?:alerts|pages|paging)', mute its alerts, 'mute [ALERT] [DURATION]']
  - ['(?:change|set|raise|lower|bump|upgrade|downgrade|make|declare|escalate) ~ (?:severity|sev ?\d?)', change the severity, severity 1…4]
  - ['rename|retitle|change the title', rename it, title TEXT]
  - ['rule ~ out|(?:tell|correct) you|dismiss', rule a suspect out, not SERVICE]
  - ['re-?check|re-?rank|re-?run|look again', rank again, recheck]
  - ['(?:add|leave|log|make) ~ note', add to the timeline, note TEXT]
  - ['(?:add|create|file) ~ (?:follow-?ups?|todo|action item)', add a follow-up, followup add TEXT]
  - ['(?:post|send|publish) (?:it|that|(?:an?|the|this) (?:status )?update)', post an update, update TEXT]
  - ['merge', merge two incidents, merge INCIDENT]
  - ['split', split it, split SERVICE]
  - ['(?:un)?freeze', stop all fixes, 'freeze [DURATION]']
  - ['page|wake|escalate|(?:call|pull|bring|loop) in', call in a team, page TEAM]

# The first cue that fits wins. `graph` leaves the question to wordings.yaml.
sure:
  - help: '^(?:what|which) ~ (?:can|do) (?:you|i) (?:do for|do$|ask|answer|help)(?: \S+)* + you|ask + !next|now|about it'
  - help: '^OPENER(?:help|help me|commands|who are you|what are you|how do you work|hi|hello|hey|are you (?:there|alive|awake|a bot)|you there|ping|test)$'
  - thanks: '^(?:(?:ok|okay|great|cool|nice|good|perfect|thanks|thank|you|ty|cheers|bot|got|it|job|work|awesome|a|lot|much|so|k) ?)+$ + thanks|thank|ty|cheers|nice|cool|great|got|perfect|awesome|good (?:bot|job|work)'
  - graph: 'what ?if|suppose|simulate|(?:if|when) (?:\S+ )?§ ~ (?:dies|died|fails|down|crashes|reach)|survive + § + !BOOK|APPROVE|ACTION|FIX|do (?:i|we) do'
  - graph: 'depend*|deps|callers?|rel(?:y|ies) on|(?:upstream|downstream) (?:of|from)|(?:what|who|which \S+) (?:else )?(?:calls|uses|consumes|talks to)|does § (?:call|use|talk|reach|need|hit|get to)|path (?:from|between)|§ (?:connected|linked) + !CAUSE|CHANGE|healthy|vendor|external'
  - graph: 'adrs?|decision records?|design decisions?|why (?:do|did) we (?:use|pick|choose|make|build|decide)|single points?|spofs?|most (?:critical|important|central)|topology|unowned|experts?|expertise|who knows'
  - checks: 'checks|requirements?|(?:which|what|the|that) check|check (?:fail*|pass*|expect*) + !health|next|should'
  - graph: 'blast radius (?:of|for) §|§ blast radius'
  - caused: '(?:has|have|did|does|how (?:many|often)) + § + caus*|behind|responsible + incidents|outages|any|ever|an (?:outage|incident)|before|often'
  - caused: 'how (?:often|many times) + § + break*|broke*|fail*|down + !restart*|requests?'
  - incidents: 'related|same|connected|linked + thing|one|incident|outage + earlier|yesterday|this morning'
  - lessons: 'stop|avoid|prevent|keep|make sure + happen*|recur* + again|recur*|future'
  - tried: '(?:did|have) WE (?:already )?(?:try|tried)|was tried + what|which + !last time|before|now|next'
  - roles: 'who + handling|doing|owns|on|sending|writing + updates?|status ?page + !call'
  - roles: 'who + (?:talking|speaking|writing) (?:to|with) (?:the )?(?:CUSTOMERS|BOSSES|support|vendor)'
  - timeline: 'in order|in what order|start to finish + walk|tell|go|happened|list|everything'
  - memory: 'seen|saw|had|happen*|occur*|hit|broke*|fail*|been|done|caus*|fix*|work*|do|did|solv* + BEFORE + !before (?:it|this|the|that|i|we|things|everything)|(?:just|right) before|(?:past|last) (?:\S+ )?(?:hours?|min*|days?)|CHANGE|(?:is|are) ~ again|say|said|thatperson'
  - memory: 'similar|familiar|deja vu|recurring|recurrence|repeat|repeated|regression|first time|known (?:issue|problem|bug)|last time|ring* ~ bells?|like this|same (?:\S+ )?as|(?:past|previous|prior|earlier) (?:incidents?|outages?)|precedent|have we (?:ever )?seen|^(?:anyone |ever )?seen (?:this|it|that)|how often|keeps? happening|(?:is|it) this new + !deploy*|releas*|restarted|repeat (?:that|it)'
  - incidents: '(?:other|another|open|active|ongoing|related|more|many|any|separate|current) (?:\S+ )?(?:incidents|outages)|(?:other|another|related) (?:open )?(?:incident|outage)|only incident|anything else (?:going on|open)'
  - lessons: 'learn|learnt|learned|lessons?|takeaways?|follow-? ?ups?|action items?|todos?|to-dos?|post-? ?mortems?|write-?ups?|(?:the|a) write up|(?:open|outstanding|remaining) tasks|retro*|prevent*'

  - person: 'what + thatperson + working on|doing|up to|looking (?:at|into)|checking|investigating'
  - said: 'thatperson + SAY|messages?|from thatperson|take|opinion|view|input|theory|words + !CALLED$|has thatperson been|(?:should|do|can) (?:i|we) (?:tell|ask)'
  - said: 'what (?:did|has|does|was|is) (?!(?:you|it|this|that|the|§|we|i|our|an?|your) )\S+(?: \S+)? (?:just )?(?:say|said|saying|write|written|mention*|post*|think|suggest*|find|found|mean) + !BOOK|ERRORS|alerts?|docs?|metrics|CUSTOMERS|card|does .* mean'
  - said: 'WHO|people|everyone|folks|team|others|they|been|was + say|said|saying|mention*|discuss*|talk* about|talking|wrote|suggested|chat* + !BOOK|should|^(?:\S+ ){0,3}CUSTOMERS (?:say\w*|said)|you|can say|to say|(?:say|said) to'
  - said: '(?:any )?notes from|any notes|discussion|conversation|chatter|scrollback|backscroll|(?:last|latest|recent) messages?|in (?:the|this) (?:channel|chat|thread) + !WHO|WRITE'

  - internal_update: '(?:summary|update|note|brief\w*) for ~ (?:shift|oncall|team)'
  - said: 'the (?:chat|thread|discussion|conversation)|(?:folks|people|others|they) (?:found|think|reckon) + !WHO|CUSTOMERS'
  - summary: 'incident (?:number|id|name)|(?:i|we) (?:have )?missed|^(?:the )?latest$|what (?:actually|really|exactly) happened$|highlights|lay of the land|sitch|sum ~ up|line version|where things (?:stand|are)|need to know|latecomer|(?:pager|phone) (?:just )?went off|cliffs? ?notes|eli5|bullets?|headlines?|key (?:facts|points)|(?:what is|what) ~ (?:noise|fuss|commotion|panic)|tell me what is (?:happening|going on) + !before (?:i )?approv*'
  - roles: 'who + (?:owns|own|owning|owner of|responsible for) (?:this|the) (?:incident|response)|report to'
  - owner: '(?:which|what) (?:slack |discord )?channel|should be (?:in )?here|should (?:be involved|join)|need in here'
  - impact: '(?:are|is|can) ~ (?:go|going|get|getting|coming) through|still (?:works|working)$ + !ACTION|FIX|^is (?:it|§) still'
  - impact: 'internal only|only internal|(?:all|some) (?:requests|users|customers|traffic) + fail*|only|just|affected|or'
  - impact: 'out of bed|wait (?:until|till|til) (?:the )?(?:morning|tomorrow)|usable|how many (?:5\w+|errors|timeouts|failures)|(?:prod|production|real|live) (?:traffic|users|customers)'
  - next_steps: 'what else (?:can|could|should|do) (?:we|i)|what (?:is|else is) left|course of action|(?:way|ways) (?:to|out)|plan b|(?:did|does) not (?:work|help) + what|now|way|course|plan + !why|what did not|safe'
  - tried: 'why + (?:did|has|is) (?:not )?(?:\S+ ){0,3}(?:ACTION|FIX) (?:not )?(?:fail*|work*|help*)|did not (?:it|that) (?:work|help)'
  - tried: '(?:what|which) (?:\S+ )?(?:did|have) WE (?:roll* back|revert*|restart*|scal*)'
  - cause: 'oom*|out of memory|leak* + ^(?:is|was|did|are)'
  - cause: '^why (?:did|is|was|does) the + GUESS|METRIC + !ACTION|FIX|CHANGE|CALLED|suspect*'
  - tried: 'FIX + in place|the fix in$|so far|applied|used'
  - approval: 'refus*|denied|(?:will|does|did) not let|not letting|greyed|grayed + click*|me|my|approv*|button'
  - proposal: '^OPENER(?:approve|reject|fix (?:it|this))(?: \S+){0,3}$'
  - recovery: 'METRIC|ERRORS + back (?:down|to normal|up)|come down|came down|recover*|normal (?:again|yet|now)|improv*|gone|stopped'
  - recovery: '^is (?:it|that|the fix) holding'
  - cause: '^(?:is|are|was) (?:the|our|a) (?:vendor|provider|third party|third-party) + BAD|WELL|having|outage'
  - duration: 'how far in|how far into|(?:more|longer) than ~ (?:minutes?|mins?|hours?)|when (?:were|was|did) ~ (?:alerted|paged|find out|know)'
  - cause: '(?:ideas?|clue|know|sense) (?:of |on )?(?:why|what (?:caused|broke|is (?:causing|wrong)))|set (?:it|this) off|(?:kicked|started) (?:it|this)(?: off| all)?$ + !when|time|who'
  - cause: 'did thatperson + break|cause|do (?:it|this)'
  - alternatives: 'you + consider*|look* at|check* + else|other|already|what (?:did|have)'
  - alerts: 'trigger*|caused|set off + the (?:page|pager)'
  - paged: 'the pages? + go out|sent|delivered|went out'
  - memory: 'happen*|see|seen|have this|had this + (?:last|a) (?:month|week|year)|the other (?:day|week)'
  - impact: 'CUSTOMERS|support|tickets? + related|(?:is|could) (?:that|it) (?:be )?(?:this|us)$'
  - graph: '^(?:what is|what does|describe) §(?: do| for| used for)?$'
  - updates: 'updates?|comms|status ?page|statuspage + due|overdue|next|last|when|post(?= an)|posted|sent|updated|gone out|went out|owe + !draft*|write|compose|me|CHANGE'
  - updates: 'have|has|did|were|are|do + CUSTOMERS|support|BOSSES|status ?page + told|notified|informed|updated|communicated|know|aware|(?:did|have) WE (?:tell|notify|inform|update) + !what|WRITE'
  - internal_update: 'BOSSES + WRITE|NOTICE|tell|say|summar*|brief*|explain|send|asking|asks|wants + !CUSTOMERS|no internal|without internal|who'
  - customer_update: 'CUSTOMERS|support|status ?page|statuspage|twitter + draft*|write|compose|wording|word|NOTICE|tell|say|send|put|communicate|explain|macro|a line + !^what (?:does|did|is) ~ say*|error messages?|(?:can|could) you tell|tell me|(?:customer|user)s? (?:say|report)\w*|response times?'
  - customer_update: 'WRITE + NOTICE + !(?:give|need|want|get) (?:me |us )?(?:an? |the )?(?:quick |status |short )?update|error|who|response times?|CHANGE'
  - customer_update: '^OPENERdraft*(?: \S+)?$|customer-safe|customer-friendly|holding statement'

  - proposal: 'you + do|fix + automatic*|yourself'
  - impact: 'what else (?:might|could|will|can) + break|fail|go down'
  - proposal: 'no (?:\S+ )?(?:button|fix|proposal)s?|not (?:propos*|offer*)'
  - runbook: 'BOOK|(?:docs?|documentation|documented) + !who'
  - approval: 'APPROVE + !what (?:happens|will happen|would happen) (?:if|when|after|once) (?:i|we|you|they|thatperson) (?:approve|click|press|hit)|(?:should|shall) (?:i|we) (?:approve|reject|click|press|hit)|safe|what (?:am|are) (?:i|we)|what (?:does|will|would) ~ do|before ~ approv*|how (?:did|do) you|risk*'
  - waiting: 'waiting (?:on|for)|hold ?up|holding ~ up|blocking|blocked on|blockers? + !cert*|CUSTOMERS'
  - approval: 'expir*|freeze|frozen|(?:nobody|no one) (?:answers|responds|clicks)|happens if ~ (?:respond|answer)\w*|have to be thatperson|why (?:only )?thatperson|override + !cert*|CUSTOMERS'
  - approval: 'who (?:can|could|may|has to|needs to|must|gets to|is able to)|can i|am i able|why can not|why (?:has|have|did|is) not + ACTION|FIX|click|run it + !SLEEP'
  - proposal: 'ACTION|FIX|APPROVE|undo* + should|shall|safe|safely|risk*|danger*|worth|good idea|downsides?|side effects?|harm|revers*|undo*|would|will|what if|what happens|could|can (?:i|we)|need to|why|ok to|okay to|recommend*|before|dry|instead|what about|how about|exactly|mean + !(?:did|has|have) ~ WORKED|how (?:do|can|should) (?:i|we) fix|who|why (?:did|was|is|does) § |(?:what|how) (?:should|can|could) (?:i|we) do'
  - proposal: 'waiting to|dry[- ]?run|undo|reversible|(?:is it|is that|is this) (?:safe|risky|dangerous)|what (?:am|are) (?:i|we) approving|what could go wrong|how risky|the risks?'
  - tried: 'ACTION|FIX|that|it|anything|change + WORKED + did|has|have|was|any|since|after + !how long|who|work ~ out|what (?:broke|caused)|CUSTOMERS|(?:stop*|quit) working|got worse|been (?:getting )?(?:better|worse)'
  - tried: 'ACTION|FIX + WORKED + !how (?:do|can|to)|who|what is the'
  - tried: 'tried|attempt*|did WE (?:already )?try|actions? ~ taken|taken|been done|(?:have|has|did) WE (?:already )?(?:done|do)|done so far|done anything|anything done|by hand|manually|what (?:fixed|worked|solved|cured|helped)|how (?:did|was) ~ (?:fix*|solv*|resolv*|mitigat*|recover*)|what was (?:done|the fix)|who fixed|what did not (?:work|help) + !thatperson|how long'
  - tried: 'restart*|reboot*|bounc*|roll* ~ back|rollback*|revert*|scal*|turn* ~ off|disabl*|(?:flag|§) ~ off|FIX + ^(?:did|has|have|was|were|who|when)|RAN + !(?:what|which) (?:is|are) the (?:\S+ )?FIX$|^OPENER(?:run|apply|execute|go)|how (?:do|can|to)|who (?:is|can)|restarting$|restarts'
  - proposal: '^OPENER(?:ACTION|fix it|fix this|do it|apply|run the|run it|execute) + !restarts'
  - proposal: 'HOW + ACTION'
  - proposal: 'FIX + what|which|any|is there|show|pending|have|got|explain + !how|WE (?:do|fix)|to fix'

  - cause: 'why|how|what + you + think|say|suspect|blame|know|pick*|choose|chose|figure*|work ~ out|decide|conclu*|rank*|got|get|arrive + !should|do next|recommend*|what else|(?:i|we) do|so far|CUSTOMERS|about (?:this|it|§)$|else'
  - alternatives: 'else|other|others|alternativ*|another|second|runner|all|list|ranking|ranked|wrong|not + CAUSE|could ~ be|might ~ be|candidates?|possibilit*|explanations?|theories|hypothes* + !§|what (?:is|went) wrong'
  - alternatives: 'rul* ~ out|eliminat*|exclud*|exonerat*|red herring|suspects|candidates|ranking|(?:be|are|you) wrong|if (?:it is )?not|(?:one|two|multiple|separate) (?:\S+ )?(?:faults?|problems?|issues?|causes) + !(?:was|is|why|did you) (?:\S+ ){0,2}§'
  - cause: 'SURE + how|what|are you|show|any|is (?:it|that|this)|why|can (?:i|we)|should (?:i|we)|your|you|^\S+$ + !CUSTOMERS|WELL|data|LEAD'
  - cause: 'show ~ (?:work|working)|explain (?:yourself|why|your)|says who|how come|why not §|why §$|why (?:is it|would it be) §|rul* ~ out'

  - roles: 'LEAD + !leading (?:suspect|cause|theory|up)|(?:leads?|led) (?:up )?to|any leads|best lead|top lead'
  - paged: 'CALLED + WHO|has|have|did|was|were|is|are|been|why + !alerted first|what is ~ called|why (?:was|am|did|have) (?:i|you)|just woke|got paged|(?:i|just) (?:was|been) paged|services?|CUSTOMERS'
  - paged: '(?:respond*|answer*|ack*|pick*) ~ (?:page|pager)'
  - paged: '(?:did|has|have) WE (?:already )?(?:page|call|wake|ping|tell|notify|escalate|contact)|does (?:the )?(?:that team|thatperson|§ team|oncall) ~ know'
  - owner: 'WHO|team|should (?:i|we)|need + CALL|oncall|own|owns|owner*|responsible|looks? after|handles|maintain*|pager|on duty|belongs?|can help + !(?:anyone|someone|anybody|somebody) ~ (?:tell|ask) (?:me|us)|(?:is|are) (?:the )?oncall (?:here|on it|awake)'
  - owner: 'point of contact|poc|contacts? for|(?:someone|somebody) from|who do (?:i|we) need(?: to get)?$|oncall|on duty|rota|escalation|owners?|owns|secondary|backup|whose (?:service|flag|problem|team)|(?:which|what) team (?:is|has|should) + !on it|working|here|awake|involved|affected|impacted'
  - roles: 'WHO|thatperson|that team|oncall|am i + on (?:it|this|that|the (?:case|incident))|working|handling|looking|investigating|here|around|awake|online|involved|respond*|helping|ack*|picked|dealing|doing what|assigned|joined|got this|has this|have this|took|fixing|debugging|opened|declared|raised|reported|alone|only one|engaged|present|channel|room + !CUSTOMERS|CHANGE|how long|the page|when did|last night'
  - roles: 'responders|acked|acknowledged|participants|being (?:handled|worked|looked) + !how long|when'

  - cause: 'CHANGE + because|break*|broke|caus*|points? (?:to|at)|blam*|culprit|responsible|fault|guilty|innocent + !who|before'
  - cause: '(?:is|was|could) (?:it|this|that) (?:be )?(?:\S+ )?(?:the|an?|that|§) + CHANGE + !who|safe'
  - changes: 'CHANGE + !CAUSE|severity|why|(?:is|was|could) it (?:\S+ )?(?:the|a|that)|related|to do with|safe|(?:can|should|may) (?:i|we)|since i|(?:status|situation|anything) changed? (?:since|yet)|on or off|still on|^is ~ (?:on|off)(?: now| yet)?$|current*|WORKED$'
  - changes: 'CHANGE + who|when|which|what + !why|safe|(?:can|should|may) (?:i|we)|since i'
  - version: '(?:what|which) version|version ~ §|§ version|(?:is|state of|status of|value of) (?:the )?(?:flag|§) (?:still |currently |now )?(?:on|off|enabled|disabled)(?: now| or off| yet)?$|flag (?:state|status|value)'
  - graph: 'safe|ok|okay|(?:can|should|may) (?:i|we) + deploy|ship|release|push + §'
  - service: '^(?:is|are) (?:the )?that team + WELL|BAD|affected + !working|back|CUSTOMERS'

  - duration: '(?:when|what time) + first (?:alert|error|page)s?'
  - alerts: 'alerts?|alarms?|alerting|firing|fired|monitors?|went off|tripped|what paged|(?:broke|failed|alerted|went down) first + !how long'
  - duration: 'how long|length|since what time|(?:on|been|down|broken) (?:for )?(?:long|a while)|since when|duration|how old|elapsed|start* time|onset|mttr|mtt[ad]|time to|how many (?:min*|hours|seconds)|downtime|how (?:quickly|fast|soon) (?:did|was|were)'
  - duration: 'when|what time + start*|begin|began|begun|first|kick*|happen*|break|broke|down|open*|detect*|notic*|declar*|go bad|go wrong|sideways|south|ack*|end|ended|stop*|recover*|resolved|fail*'
  - timeline: 'timeline|chronolog*|sequence|order of events|play[- ]by[- ]play|events|step by step|history of (?:this|the)|incident (?:log|history)|what happened when'
  - severity: 'sev|sev ?-?\d|severity|priority|p[0-4]|major incident|title + !the priority (?:right )?now'
  - links: 'links?|urls?|dashboards?|grafana|graphs?|charts?|console|datadog|kibana|the map + !dependency|between'
  - traces: 'traces?|tracing|spans?|jaeger + !stack'
  - cluster: 'pods?|k8s|kubernetes|crash ?loop*|nodes?|containers?|cluster'

  - impact: 'CUSTOMERS|people|anyone|anybody + HURT|can|able|unable|broken|down|ok|okay|fine|work*|know + !LEAD|can (?:anyone|anybody)|(?:anyone|anybody) (?:know|see|work\w*)'
  - impact: 'how many|how much|what (?:share|fraction|percent*|proportion|portion)|number of|count|total|los*|we dropping + requests?|fail*|errors?|traffic|§|transactions?|lost|dropp*|services|teams|calls + !cpu|memory|replicas|getting|per second'
  - impact: 'blast radius|impact*|damage|fallout|scope|extent|widespread|how (?:bad|big|serious|severe|wide|urgent|worried|screwed|fucked)(?! is (?:the )?METRIC)|what is (?:down|broken|failing) (?:exactly|specifically|now)|(?:is it|is this) (?:\S+ )?(?:bad|serious|urgent|real|critical|a big deal)|(?:what|who|which|anything|everything) ~ (?:affected|hit|hurting|unaffected)|which services|what services|what else is|anything else|false (?:alarm|positive)|(?:full|total|partial|complete) outage|(?:should i|need to) (?:\S+ )?(?:worr*|care|panic)|spread*|site (?:is )?(?:down|up) + !(?:is|was|are) § (?:\S+ )?(?:impacted|affected)'
  - metrics: 'METRIC + !CAUSE|leak*|(?:is|could) (?:it|this) (?:be )?(?:an? |the |just )?(?:memory|cpu|load|traffic)|rate limit*'
  - errors: 'ERRORS|(?:which|what) ~ erroring + !CAUSE|why|still|stop*|gone|going (?:down|up)|dropp*|WELL'

  - cause: 'CAUSE|responsible for (?:this|it)|related|to do with|coming from|come from|because|due to|involved|point* (?:to|at)|where is the (?:problem|issue)|where did ~ (?:start|begin)|who broke|what broke|(?:went|is) (?:\S+ )?wrong$|any leads|the (?:problem|issue)$|§ the (?:real |actual )?(?:problem|issue)|victim|symptom$'
  - cause: '(?<!anything )wrong with §|(?:problem|issue|matter) with §'
  - cause: '(?:is|was|could|might|can|maybe|not) (?:it|this|that|there)|(?:are|were) we|maybe|probably|^GUESS$ + GUESS|(?:it|this|that|be|maybe|just|really|actually) §|(?:the|a|that|bad) CHANGE + !CUSTOMERS'
  - summary: 'why (?:was|am|did|have) (?:i|you) ~ (?:paged?|here|woken?|wake|awake|up|called|pinged|added)'
  - cause: 'why + BAD|ERRORS|IT|^why$ + !CUSTOMERS say'
  - cause: 'did|could|does + §|CHANGE + break|broke|do (?:this|it)|explain'

  - next_steps: 'next(?! (?!steps?|moves?|actions?|things?|then|here|now|for|to)\S)|now what|what now|then what|what (?:should|do|can|could|shall|must|would) WE (?:\S+ )?(?:do|doing|try|check|look|focus|start|investigate)|what to (?:do|try|check)|needs? to (?:happen|be done)|where (?:do|should|can|to|would) ~ (?:start|look|begin|dig)|recommend*|advice|advise|suggest*|plan|options|how (?:do|can|should|would|to) ~ (?:fix|stop|mitigate|solve|recover|help|proceed|debug|troubleshoot|get out|make it)|(?:can|could) i (?:do to )?help|need* ~ me|me to do|i (?:need|have|supposed) to do|am i needed|anything (?:i|we) (?:can|should|need)|ideas?|your move|the move|first step|my (?:job|role|task)|the priority (?:right )?now|left to do|remaining|outstanding|do (?:i|we) (?:just )?wait + !next (?:week|month)'
  - recovery: 'SLEEP|all clear|woods|are we (?:done|back|there|up)|(?:can|should|ok to|safe to|ready to) ~ (?:close|resolve|call it)|trend*|getting (?:any )?(?:better|worse)|any better|going (?:down|up)|coming (?:down|back)|dropping|climbing|recover*|under control|flapping'
  - service: '§ + WELL|BAD|affected|impacted|up|health|status|doing|look*|state|how is|what about|how about|wrong with|alive|hit|role|^(?:and |what is up with )?§$'
  - recovery: 'WELL + ^(?:is|are|has|have|did|was|all|we|it|everything|things|so)|yet|now|again|^\S+(?: \S+)?$ + IT|ERRORS|all|yet|^\S+(?: \S+)?$ + !what|who|i am back|^ok(?:ay)?$|go over'
  - recovery: 'still + BAD|ERRORS|affected|seeing'
  - recovery: '^(?:is|are) (?:it|this|we|everything|prod|the site|this incident|the incident) (?:\S+ )?(?:down|up|open|ongoing|active|dead)'
  - summary: 'catch ~ up|caught up|catch-?up|summar*|recap*|tl ?;? ?dr|sitrep|sit rep|situation|fill ~ in|up to speed|up to date|brief*|overview|run-?down|lowdown|gist|eli5|(?:did|have) i miss*|what (?:is|has been|was) (?:going on|happening|happened|up|new|broken|down|failing|on fire|this|all this|the (?:deal|story|latest|state|score|status|damage))|what happened|whats? gives|where (?:are we|do we stand|do things stand|we at|are things)|(?:do|what) (?:we|you) know|need to know|update me|any (?:news|updates?|progress)|an update|status|going on|how (?:is it|are we|are things) (?:going|doing|looking)|walk me through|in (?:plain|simple) (?:english|terms|words)|nutshell|since i|one (?:line|sentence)|looking at|dealing with|(?:short|second|quick|minute) version|big picture|anything new|(?:what|how) is new|state of|current state|what do we have|all about|incident about'
  - person: 'thatperson'

# Looser signs. When no cue is sure and few words are strange, the topic with most of these wins.
loose:
  summary: 'just (?:got|joined|woke|arrived|logged|came)|i am (?:back|here|lost|late|new)|context|explain|latest|news|updates?|progress|details|info|happened|happening|state|story|sup|^what$|^huh$|this incident|tell me (?:more|everything|about)|background|lost|confused|picture|deal'
  impact: 'CUSTOMERS|affect*|impact*|hurt*|buy*|purchas*|pay|paying|brows*|shop*|serious|bad|worr*|everyone|site|website|requests|transactions|business|real|scale|big|size|prod|production|outside|usable'
  proposal: 'FIX|ACTION|offer*|option'
  errors: 'ERRORS|erroring|failing|endpoints?|throwing|output|messages?'
  changes: 'CHANGE|new|recently'
  duration: 'when (?:did|was)|^when$|start*|began|long|min|mins|minutes|hours?|age'
  cause: 'why|SURE|GUESS|wrong|broke|broken|break|think|thoughts|problem|issue|lead|leads|clues?|reckon|figured|understand|explanation|bottleneck'
  service: '§'
  recovery: 'WELL|still|done|yet|holding|anymore|finished|now'
  owner: 'CALL|that team|teams?|expert'
  roles: 'WHO|people|everybody|crew|staff*'
  tried: 'WORKED|did we|have we|already|so far'
  next_steps: 'should|do now|help|stuck|steps?|action|mitigate|try|way|priority|focus|do'

# Words that change nothing in a question, beside those in the cues.
filler: >-
  absolutely accept according act add afraid agree allow amiss angry annoying anyhow apparently appear appreciate
  argh arrive attention avoid badness bet beyond blow blowing blown bottom breakdown bring brought carry catastrophe
  chaos clarify clearly collect compare compared concern concrete consequence continue cover crazy crisis currently dang
  deep degradation describe detailed dig direction disaster disruption dive double doubt drama dump dunno early else
  emergency engineer event everybody exist eyes face fact fast fault feature feels fetch fire fires flow follow freaking
  fresh front gather gave glance gonna gosh grab great guess handle happy haywire heard helpful hit hours huge human
  identify idk imo indicate information initial insight item jesus job join kindly lately latest layman lines live
  longer looks massive meanwhile meltdown middle mind minor missing morning move name needed nice nope normal note number
  offhand option original outline output overview panic partial picture piece plan present previous print priority
  probably provide purpose put question recent record remain remember respond result review rid safe scope search
  seriously session shape sign significant situation slowdown slowness snapshot somehow somewhat somewhere soon speak
  spot stage stand step story strange sudden system task tbh technical terrible tldr tonight track trouble truly
  type typical unusual urgent various warn watch weird whats wise within without woken worry worth wrap yikes
  against table tail fastest quickest endpoint maxed strong weak moderate slack discord won pass passed passing noise able above across actual additional ah ahead almost alone along always amount answer anymore anyway
  apart approx approximately area aside asleep assume available away awful badly ball basic basically
  because become bit bro btw buddy bunch busy came case chance clue come comes coming correct couple crap
  date dear definitely detail dude during each easy either end enough entire entirely especially exact expect
  extra fact far fellas few finally following forward found friend fucking full fully further general given goddamn gotta
  guys half hand hard he head heck hell her high him his hit hmm holy honest honestly hope im immediate immediately important
  including inside instance its itself ive keep kind kinda large later least less let level life line little lmk lot love
  made main mainly make making man mate matter maybe mean mine moment most myself near nearly necessary never none nope nothing
  obvious oh omg once only onto order otherwise overall own page paste part particular per perhaps place plain plus point possible possibly
  potential pretty proper pull quick quickly quite rather read ready real regarding relevant remind request rest rough roughly
  sample saw sec second seem seems sense set several share she shit short side simple simply since single small soon sorry sort specific
  specifically straight such suppose sure take talk term terms thank though thru through throw thrown throwing till tired top total totally
  toward true try trying turn two under understand unless until upon useful usual versus via view vs wait wanna way well whatever
  whether while wonder wondering worst wow yeah yep yes yo yours yourself
