package enforcer

type taskPrograms struct{}
