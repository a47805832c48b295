"""The words of which Helm, Go, kustomize, Jinja and Python make their errors.

One that is missing here makes a message poorer. None may be a likely password.
"""

_WORDS = """
32 64 8 a about absent accumulatedirectory accumulatefile accumulating accumulation add additional
additionalproperties address after again against alias all allof allow allowed alphabetic already
also always an anchor and annotation annotations another any anyof anything api apiversion
apiversions appear applied apply applying apps are arg args argument arguments array as assign
assignment associative at attempt attribute authentication authority available b64decode bad base
base64 based batch be because been before begin behavior below between big binary block bool boolean
both bounds brace bracket break build builtin but by byte bytes call callable called calling can
cannot certificate chain changed char character characters chart charts check child class clause
close closed cluster code codec collection colon column comma command comment comparable compare
comparison compatible compile complete component concatenate concatenated conf config configmap
configmapgenerator configmaps conflict conflicting connect connection const constant construct
contain container containers contains content contents context continue control conversion convert
converted converting core could counted create current currently cycle data date deadline debug
declared decode decoding deep deeply default define defined defines definition delete denied
dependencies dependency depends depth dereference desired detail details detected dial dict
dictionary did differ different digit dir directive directory disabled division do document
documentation documents does doesn don done double dry duplicate duration during each either element
elements else empty enabled encode encoding end ended entire entries entry enum env envs eof equal
equals err error errors escape evalsymlink evaluate evaluated evaluating even exactly exceeded
exceeds except excessive exclusivemaximum exclusiveminimum exec execute executing execution exist
existing exists expect expected expecting expression extension extra fail failed failure false fetch
few fewer field fields fieldspec file filename files filter final find finding finished first fit
flag float float32 float64 flow folder follow following for forbidden format formatting found from
func function functions generate generated generator generators get given gives go got greater group
gvk had handle has hash have head held helm here hexadecimal hold holds host how http https i id
identical identifier if ignored illegal image images immutable implement implemented import in
include included including incompatible incomplete incorrect indent indentation indented index
indicator indices infinity initial input inside install installation instance instances instead int
int32 int64 integer integers interface internal interpreted into invalid io is isn it item items
iterable iterate iterator its jinja2 json json6902 just keep key keys keyword kind kinds known kube
kubernetes kubeversion kustomization kustomize kv label labels large last later leading least left
len length less level library like limit line lines list lists literal literals load loader loading
long lookup loop lower lstat macro macros make making malformed malformedyamlerror many map mapping
mappingnode maps marker marshal marshaling match matched matches matching max maximum maxitems
maxlength maxproperties may mean meet memory merge merged merging metadata method min minimum
minitems minlength minproperties mismatch missing mode modify modulo more most mount multiple
multipleof multiply must name named namereference names namespace namespaces nan need needed needing
needs negative neither nested never new newline next nil nindent no node nodes nogrp non none
nonetype nons nor normal not note nothing now null number numbers numeric o obj object objects occur
occurred of offset old on once one oneof only op open operand operation operator option optional
options or order original other otherwise out output outside over overflow overlay override owner
pairs panic parameter parameters parent parenthesis parse parsed parser parsing part pass passed
patch patches path paths pattern permission pipeline place plain please plugin pod pods point
pointer port position positional positive possible prefix present previous print printed printf
problem process processing produce properties property provided purpose query quote quoted range
reach reachability reached read reading reason receiver recognize recognized recursed recursion
recursive ref reference referenced refused regexp registered regular relative release releaseutil
remove removed render rendered rendering renders repeated replace replacement replacements replicas
request requested require required requires reserved resid resolve resource resources response
restriction result return right root rule run running runtime s same sandbox satisfy scalar
scalarnode scanning schema schemas scope search second secret secretgenerator secrets security see
seen select selected selector self separator seq sequence sequencenode serve server service
serviceaccount set should shown signed simple simplehead since single size skip slice small smp so
some sorted source sources space spaces spec specification specifications specified specify split
stack start starting stat state status still stop str strategic stream strict string strings struct
structure style sub subchart subcharts subschema subschemas subscript subscriptable subtract such
suffix support supported sure switch symbol syntax system t tab tag take takes target targets tcp
template templates terminal terminated test text than that the then there these third this those
three through time timeout tls to token too top toyaml tpl trailing transformer trim trouble true
try trying tuple two type types u unable unauthorized unclosed undefined unexpected unexpectedly
unhashable unicode unique uniqueitems unknown unmarshal unmarshaling unmarshalling unmatched unpack
unquoted unreachable unrecognized unsafe unsupported unterminated unused up update updating upper
url use used user uses using utf utf8 util v1 v1beta1 v2 valid validate validation value values var
variable vars verb version versions via violates visit want wanted warning was way well were what
when where whether which while white whitespace whole width will with within without word work would
write writing written wrong x509 yaml yet yml you zero
"""
ERROR_WORDS = frozenset(_WORDS.split())
