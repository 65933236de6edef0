! Carries a sine wave along the periodic interval [0, 1) at speed 1, and writes it to solution.dat.
program advect
  implicit none
  real(8), parameter :: pi = acos(-1d0)
  character(256) :: path, scheme
  integer :: nx, steps, step, i, unit
  real(8) :: dt, t_end, c
  real(8), allocatable :: x(:), u(:), left(:), right(:)
  namelist /case/ scheme, nx, dt, t_end

  call get_command_argument(1, path)
  open (newunit=unit, file=path, status='old', action='read')
  read (unit, nml=case)
  close (unit)

  x = [(dble(i)/nx, i=0, nx - 1)]
  u = sin(2*pi*x)
  c = dt*nx
  steps = nint(t_end/dt)
  do step = 1, steps
    left = cshift(u, -1)
    right = cshift(u, 1)
    select case (scheme)
    case ('upwind')
      u = u - c*(u - left)
    case ('lax-wendroff')
      u = u - c/2*(right - left) + c**2/2*(right - 2*u + left)
    case default
      error stop 'unknown scheme'
    end select
    if (maxval(abs(u)) > 10) error stop 'the solution has blown up'
  end do

  open (newunit=unit, file='solution.dat', action='write')
  write (unit, '(2es25.16e3)') (x(i), u(i), i=1, nx)
  close (unit)
  print '(a, i0, a, es23.16)', 'Finished after ', steps, ' steps, at t = ', steps*dt
end program
