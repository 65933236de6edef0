program fail
  character(20) :: how, text
  integer :: n, u(10), v(10)
  integer, pointer :: nowhere => null()
  real :: x
  call get_command_argument(1, how)
  call get_command_argument(2, text)
  read (text, *) n
  write (0, *) 'step', n
  select case (how)
  case ('read'); read (how, *) x
  case ('index'); u(10 + n) = 1
  case ('other-index'); v(10 + n) = 1
  case ('open'); open (10, file='mesh' // trim(text) // '.dat', status='old')
  case ('segv'); nowhere = n
  case ('other-segv'); nowhere = -n
  case ('fpe'); x = 1.0 / (n - n)
  case ('error-stop'); error stop 'the matrix is singular'
  case ('stop'); x = tiny(x) / (1e30 * n); write (0, *) 'no convergence'; stop 3
  case ('said'); print *, 'residual too large:', 1.5**n; stop 1
  end select
end program
