package service

func (s *Service) noticePart() part { return part{} }
